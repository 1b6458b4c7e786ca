// Memrefs that alias, and that callees, loops and branches write.
memref.global "private" constant @weights : memref<2x2xi32> = dense<[[1, 2], [3, 4]]> {alignment = 64 : i64}
memref.global "private" @calls : memref<i32> = dense<0>

func.func private @scale(%x: memref<?xi32, strided<[?], offset: ?>>, %by: i32) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%x : memref<?xi32, strided<[?], offset: ?>>) {
  ^bb0(%old: i32):
    %new = arith.muli %old, %by : i32
    linalg.yield %new : i32
  }
  %calls = memref.get_global @calls : memref<i32>
  %one = arith.constant 1 : i32
  %before = memref.load %calls[] : memref<i32>
  %after = arith.addi %before, %one : i32
  memref.store %after, %calls[] : memref<i32>
  return
}

// Multiplies each column whose top is positive by that top, and counts them.
func.func @columns(%x: memref<?x4xi32>) -> i32 {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %rows = memref.dim %x, %c0 : memref<?x4xi32>
  affine.for %j = 0 to 4 {
    %top = affine.load %x[0, %j] : memref<?x4xi32>
    %positive = arith.cmpi sgt, %top, %zero : i32
    scf.if %positive {
      %column = memref.subview %x[0, %j] [%rows, 1] [1, 1] : memref<?x4xi32> to memref<?xi32, strided<[4], offset: ?>>
      %any = memref.cast %column : memref<?xi32, strided<[4], offset: ?>> to memref<?xi32, strided<[?], offset: ?>>
      func.call @scale(%any, %top) : (memref<?xi32, strided<[?], offset: ?>>, i32) -> ()
    }
  }
  %calls = memref.get_global @calls : memref<i32>
  %count = memref.load %calls[] : memref<i32>
  return %count : i32
}

func.func @aliases(%x: tensor<2x4xi32>) -> (tensor<2x4xi32>, memref<8xi32>) {
  %a = memref.alloc() {alignment = 64 : i64} : memref<8xi32>
  %grid = memref.expand_shape %a [[0, 1]] output_shape [2, 4] : memref<8xi32> into memref<2x4xi32>
  bufferization.materialize_in_destination %x in writable %grid : (tensor<2x4xi32>, memref<2x4xi32>) -> ()
  %weights = memref.get_global @weights : memref<2x2xi32>
  %turned = memref.transpose %weights (i, j) -> (j, i) : memref<2x2xi32> to memref<2x2xi32, strided<[1, 2]>>
  %odd = memref.reinterpret_cast %a to offset: [1], sizes: [2, 2], strides: [4, 2]
    : memref<8xi32> to memref<2x2xi32, strided<[4, 2], offset: 1>>
  memref.copy %turned, %odd : memref<2x2xi32, strided<[1, 2]>> to memref<2x2xi32, strided<[4, 2], offset: 1>>
  %scratch = memref.alloca() : memref<2x4xi32>
  linalg.copy ins(%grid : memref<2x4xi32>) outs(%scratch : memref<2x4xi32>)
  %seven = arith.constant 7 : i32
  %c3 = arith.constant 3 : index
  %flat = memref.collapse_shape %grid [[0, 1]] : memref<2x4xi32> into memref<8xi32>
  memref.store %seven, %flat[%c3] : memref<8xi32>
  %y = bufferization.to_tensor %scratch restrict : memref<2x4xi32> to tensor<2x4xi32>
  return %y, %a : tensor<2x4xi32>, memref<8xi32>
}

// The two buffers change places in each round.
func.func @swaps(%x: memref<3xi32>) -> tensor<3xi32> {
  %c0 = index.constant 0
  %c1 = index.constant 1
  %c3 = index.constant 3
  %first = bufferization.clone %x : memref<3xi32> to memref<3xi32>
  %second = memref.alloc() : memref<3xi32>
  %last:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%from = %first, %to = %second) -> (memref<3xi32>, memref<3xi32>) {
    linalg.add ins(%from, %from : memref<3xi32>, memref<3xi32>) outs(%to : memref<3xi32>)
    scf.yield %to, %from : memref<3xi32>, memref<3xi32>
  }
  %y = bufferization.to_tensor %last#0 : memref<3xi32>
  memref.dealloc %first : memref<3xi32>
  return %y : tensor<3xi32>
}

func.func @histogram(%x: memref<6xi32>, %counts: memref<3xi32>) {
  %one = arith.constant 1 : i32
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%x : memref<6xi32>) {
  ^bb0(%value: i32):
    %bin = arith.index_cast %value : i32 to index
    %old = memref.load %counts[%bin] : memref<3xi32>
    %new = arith.addi %old, %one : i32
    memref.store %new, %counts[%bin] : memref<3xi32>
    linalg.yield
  }
  return
}
