// The tensor dialect. The test calls each function, and compares it with NumPy.
func.func @slices(%x: tensor<?x6xf32>, %at: index) -> (tensor<3xf32>, tensor<2x2xf32>, tensor<?x6xf32>) {
  %row = tensor.extract_slice %x[1, 0] [1, 3] [1, 2] : tensor<?x6xf32> to tensor<3xf32>
  %block = tensor.extract_slice %x[%at, %at] [2, 2] [1, 1] : tensor<?x6xf32> to tensor<2x2xf32>
  %0 = tensor.insert_slice %row into %x[0, %at] [3, 1] [1, 1] : tensor<3xf32> into tensor<?x6xf32>
  %1 = tensor.insert_slice %block into %0[0, 4] [2, 2] [3, 1] : tensor<2x2xf32> into tensor<?x6xf32>
  return %row, %block, %1 : tensor<3xf32>, tensor<2x2xf32>, tensor<?x6xf32>
}

func.func @shapes(%x: tensor<?x6xf32>, %extra: index) -> (tensor<?x?xf32>, tensor<?x2x3xf32>, tensor<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %rows = tensor.dim %x, %c0 : tensor<?x6xf32>
  %padded = tensor.pad %x nofold low[1, 0] high[0, %extra] {
  ^bb0(%i: index, %j: index):
    %n = arith.index_cast %j : index to i32
    %value = arith.sitofp %n : i32 to f32
    tensor.yield %value : f32
  } : tensor<?x6xf32> to tensor<?x?xf32>
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
  %old = tensor.expand_shape %flat [[0, 1]] : tensor<?xf32> into tensor<?x6xf32>
  %new = tensor.expand_shape %old [[0], [1, 2]] output_shape [%rows, 2, 3] : tensor<?x6xf32> into tensor<?x2x3xf32>
  %twice = tensor.concat dim(0) %flat, %flat : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %long = affine.apply affine_map<(n)[k] -> ((n * 12) floordiv k)>(%rows)[%c2]
  %sizes = tensor.from_elements %c2, %long : tensor<2xindex>
  %pair = tensor.reshape %twice(%sizes) : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %padded, %new, %pair : tensor<?x?xf32>, tensor<?x2x3xf32>, tensor<?x?xf32>
}

func.func @elements(%x: tensor<?x6xf32>, %at: index) -> (tensor<2xf32>, tensor<?x6xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %first = tensor.extract %x[%c0, %c0] : tensor<?x6xf32>
  %other = tensor.extract %x[%at, %at] : tensor<?x6xf32>
  %pair = tensor.from_elements %other, %first : tensor<2xf32>
  %changed = tensor.insert %first into %x[%at, %c0] : tensor<?x6xf32>
  %rank = tensor.rank %x : tensor<?x6xf32>
  %same = tensor.splat %other[%rank] : tensor<?xf32>
  return %pair, %changed, %same : tensor<2xf32>, tensor<?x6xf32>, tensor<?xf32>
}

func.func @gather(%x: tensor<5xf32>, %places: tensor<?xi32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %places, %c0 : tensor<?xi32>
  %room = tensor.empty(%count) : tensor<?xf32>
  %picked = linalg.map ins(%places : tensor<?xi32>) outs(%room : tensor<?xf32>) (%place: i32, %out: f32) {
    %i = arith.index_cast %place : i32 to index
    %value = tensor.extract %x[%i] : tensor<5xf32>
    linalg.yield %value : f32
  }
  return %picked : tensor<?xf32>
}
