// relu(x w + b), and then each row's softmax, in the style of a framework's export.
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i, 0)>
#column = affine_map<(i, j) -> (j)>
!y = tensor<?x4xf32>
!folded = tensor<?x1xf32>
module attributes {torch.debug_module_name = "Layer"} {
  ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
  func.func @forward(%x: tensor<?x5xf32> {some.note = "x"}, %w: tensor<5x4xf32>) -> (!y, !y) {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %lowest = arith.constant 0xFF800000 : f32
    %b = arith.constant dense<[1.0, 0.0, -1.0, 2.0]> : tensor<4xf32>
    %rows = tensor.dim %x, %c0 : tensor<?x5xf32>
    %room = tensor.empty(%rows) : !y
    %zeros = linalg.fill ins(%zero : f32) outs(%room : !y) -> !y
    %product = linalg.matmul ins(%x, %w : tensor<?x5xf32>, tensor<5x4xf32>) outs(%zeros : !y) -> !y
    %h = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
        ins(%product, %b : !y, tensor<4xf32>) outs(%room : !y) {
    ^bb0(%p: f32, %bias: f32, %out: f32):
      %sum = arith.addf %p, %bias : f32
      %positive = arith.cmpf ugt, %sum, %zero : f32
      %kept = arith.select %positive, %sum, %zero : f32
      linalg.yield %kept : f32
    } -> !y
    %column = tensor.empty(%rows) : !folded
    %low = linalg.fill ins(%lowest : f32) outs(%column : !folded) -> !folded
    %peak = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
        ins(%h : !y) outs(%low : !folded) {
    ^bb0(%value: f32, %out: f32):
      %most = arith.maxf %value, %out : f32
      linalg.yield %most : f32
    } -> !folded
    %powers = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
        ins(%h, %peak : !y, !folded) outs(%room : !y) {
    ^bb0(%value: f32, %most: f32, %out: f32):
      %less = arith.subf %value, %most : f32
      %power = math.exp %less : f32
      linalg.yield %power : f32
    } -> !y
    %none = linalg.fill ins(%zero : f32) outs(%column : !folded) -> !folded
    %total = linalg.generic {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
        ins(%powers : !y) outs(%none : !folded) {
    ^bb0(%value: f32, %out: f32):
      %sum = arith.addf %value, %out : f32
      linalg.yield %sum : f32
    } -> !folded
    %y = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
        ins(%powers, %total : !y, !folded) outs(%room : !y) {
    ^bb0(%value: f32, %sum: f32, %out: f32):
      %share = arith.divf %value, %sum : f32
      linalg.yield %share : f32
    } -> !y
    return %h, %y : !y, !y
  }
}
