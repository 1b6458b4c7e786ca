// Loops and branches.
func.func @collatz(%start: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %valid = arith.cmpi sgt, %start, %zero : i32
  cf.assert %valid, "the start must be positive"
  %end:2 = scf.while (%n = %start, %steps = %zero) : (i32, i32) -> (i32, i32) {
    %more = arith.cmpi ne, %n, %one : i32
    scf.condition(%more) %steps, %n : i32, i32
  } do {
  ^bb0(%steps: i32, %n: i32):
    %odd = arith.trunci %n : i32 to i1
    %next = scf.if %odd -> (i32) {
      %0 = arith.muli %n, %three overflow<nsw> : i32
      %1 = arith.addi %0, %one : i32
      scf.yield %1 : i32
    } else {
      %0 = arith.shrui %n, %one : i32
      scf.yield %0 : i32
    }
    %later = arith.addi %steps, %one : i32
    scf.yield %next, %later : i32, i32
  }
  return %end#0 : i32
}

func.func @series(%from: i32, %to: i32, %by: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %total = scf.for %i = %from to %to step %by iter_args(%sum = %zero) -> i32 : i32 {
    %next = arith.addi %sum, %i : i32
    scf.yield %next : i32
  }
  return %total : i32
}

// The last tile is short, so the shapes change from round to round.
func.func @tiled(%x: tensor<7xf32>) -> (tensor<7xf32>, tensor<7xf32>) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c7 = arith.constant 7 : index
  %squares = scf.for %i = %c0 to %c7 step %c3 iter_args(%y = %x) -> (tensor<7xf32>) {
    %n = affine.min affine_map<(i) -> (3, 7 - i)>(%i)
    %tile = tensor.extract_slice %y[%i] [%n] [1] : tensor<7xf32> to tensor<?xf32>
    %square = arith.mulf %tile, %tile : tensor<?xf32>
    %next = tensor.insert_slice %square into %y[%i] [%n] [1] : tensor<?xf32> into tensor<7xf32>
    scf.yield %next : tensor<7xf32>
  }
  %negated = scf.forall (%i) = (0) to (6) step (2) shared_outs(%y = %x) -> (tensor<7xf32>) {
    %tile = tensor.extract_slice %x[%i] [2] [1] : tensor<7xf32> to tensor<2xf32>
    %minus = arith.negf %tile : tensor<2xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %minus into %y[%i] [2] [1] : tensor<2xf32> into tensor<7xf32>
    }
  }
  return %squares, %negated : tensor<7xf32>, tensor<7xf32>
}

func.func @lower_triangle(%x: tensor<3x3xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0.0 : f32
  %total = scf.parallel (%i, %j) = (%c0, %c0) to (%c3, %c3) step (%c1, %c1) init (%zero) -> f32 {
    %term = affine.if affine_set<(i, j) : (i - j >= 0)>(%i, %j) -> f32 {
      %0 = tensor.extract %x[%i, %j] : tensor<3x3xf32>
      affine.yield %0 : f32
    } else {
      affine.yield %zero : f32
    }
    scf.reduce(%term : f32) {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      scf.reduce.return %sum : f32
    }
  }
  return %total : f32
}

func.func @switch(%key: index) -> index {
  %c9 = arith.constant 9 : index
  %chosen = scf.index_switch %key -> index
  case 2 {
    scf.yield %c9 : index
  }
  case 5 {
    %0 = index.add %key, %c9
    scf.yield %0 : index
  }
  default {
    scf.yield %key : index
  }
  return %chosen : index
}

// Its argument decides how deep it goes.
func.func @factorial(%n: i64) -> i64 {
  %one = arith.constant 1 : i64
  %last = arith.cmpi sle, %n, %one : i64
  cf.cond_br %last, ^done(%one : i64), ^again
^again:
  %less = arith.subi %n, %one : i64
  %rest = func.call @factorial(%less) : (i64) -> i64
  %product = arith.muli %n, %rest : i64
  cf.br ^done(%product : i64)
^done(%result: i64):
  return %result : i64
}
