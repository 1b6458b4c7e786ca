// What the runner's functions print. Each "// >" line is a line of the output, and "$" marks where one ends in a space.
module @printing attributes {test.note = "kept"} {
  func.func private @printMemrefF32(tensor<*xf32>) attributes {llvm.emit_c_interface}
  func.func private @printMemrefI8(%x : tensor<*xi8>)
  func.func private @print_memref_i32(memref<*xi32>)
  func.func private @printAllcloseF16(tensor<*xf16>, tensor<*xf32>)
  func.func private @printF64(f64)
  func.func private @printNewline()

  func.func @main() {
    %cube = arith.constant dense<[[[1.0, 0.25], [1.0e6, -1.234567e-5]], [[0x7F800000, -0.0], [0x7FC00000, 100000.0]]]>
      : tensor<2x2x2xf32>
    %0 = tensor.cast %cube : tensor<2x2x2xf32>to tensor<*xf32>
    call @printMemrefF32(%0) : (tensor<*xf32>) -> ()
    // > Unranked Memref base@ = 0xcafe rank = 3 offset = 0 sizes = [2, 2, 2] strides = [4, 2, 1] data = $
    // > [[[1,    0.25], $
    // >   [1e+06,    -1.23457e-05]], $
    // >  [[inf,    -0], $
    // >   [nan,    100000]]]

    %letter = arith.constant dense<103> : tensor<i8>
    %1 = tensor.cast %letter : tensor<i8> to tensor<*xi8>
    func.call @printMemrefI8(%1) : (tensor<*xi8>) -> ()
    // > Unranked Memref base@ = 0xcafe rank = 0 offset = 0 sizes = [] strides = [] data = $
    // > [g]

    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %table = arith.constant dense<[[1, 2], [3, 4], [5, -6]]> : tensor<3x2xi32>
    %buffer = bufferization.to_memref %table : memref<3x2xi32>
    scf.for %j = %c0 to %c2 step %c1 {
      %column = memref.subview %buffer[0, %j] [3, 1] [1, 1] : memref<3x2xi32> to memref<3xi32, strided<[2], offset: ?>>
      %2 = memref.cast %column : memref<3xi32, strided<[2], offset: ?>> to memref<*xi32>
      func.call @print_memref_i32(%2) : (memref<*xi32>) -> ()
      vector.print %j : index
    }
    // > Unranked Memref base@ = 0xcafe rank = 1 offset = 0 sizes = [3] strides = [2] data = $
    // > [1,  3,  5]
    // > 0
    // > Unranked Memref base@ = 0xcafe rank = 1 offset = 1 sizes = [3] strides = [2] data = $
    // > [2,  4,  -6]
    // > 1

    %near = arith.constant dense<[0.1, 3.0]> : tensor<2xf16>
    %exact = arith.constant dense<[0.1, 3.0]> : tensor<2xf32>
    %other = arith.constant dense<[0.1, 3.01]> : tensor<2xf32>
    %3 = tensor.cast %near : tensor<2xf16> to tensor<*xf16>
    %4 = tensor.cast %exact : tensor<2xf32> to tensor<*xf32>
    %5 = tensor.cast %other : tensor<2xf32> to tensor<*xf32>
    call @printAllcloseF16(%3, %4) : (tensor<*xf16>, tensor<*xf32>) -> ()
    call @printAllcloseF16(%3, %5) : (tensor<*xf16>, tensor<*xf32>) -> ()
    // > [ALLCLOSE: TRUE]
    // > [ALLCLOSE: FALSE]

    %third = arith.constant 0.333333333333 : f64
    vector.print str "a third: "
    call @printF64(%third) : (f64) -> ()
    call @printNewline() : () -> ()
    %lanes = arith.constant dense<[[1, 2], [3, 4]]> : vector<2x2xi16>
    vector.print %lanes : vector<2x2xi16>
    // > a third: 0.333333
    // > ( ( 1, 2 ), ( 3, 4 ) )
    return
  }
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @schedule(%root: !transform.any_op {transform.readonly}) {
    %all = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}
