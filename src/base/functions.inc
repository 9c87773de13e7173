// Every element-wise function, with its number. C++ and the GPU kernels both include this list.
// The order matters to the predicates in function.h.

// Activations, which products apply to results that are still in registers. Identity comes first.
FERRULE_FUNCTION(Identity, 0)
FERRULE_FUNCTION(Clamp, 1)  // Between alpha and beta, which may be infinite. ReLU is one.
FERRULE_FUNCTION(LeakyRelu, 2)  // alpha * x below zero.
FERRULE_FUNCTION(Sigmoid, 3)
FERRULE_FUNCTION(HardSigmoid, 4)  // clip(alpha * x + beta, 0, 1).
FERRULE_FUNCTION(Tanh, 5)
FERRULE_FUNCTION(Swish, 6)  // x * sigmoid(alpha * x).
FERRULE_FUNCTION(HardSwish, 7)  // x * clip(alpha * x + beta, 0, 1).
FERRULE_FUNCTION(Gelu, 8)  // With erf.
FERRULE_FUNCTION(GeluTanh, 9)

// Other functions of one number.
FERRULE_FUNCTION(Abs, 10)
FERRULE_FUNCTION(Neg, 11)
FERRULE_FUNCTION(Sign, 12)
FERRULE_FUNCTION(Floor, 13)
FERRULE_FUNCTION(Ceil, 14)
FERRULE_FUNCTION(Round, 15)
FERRULE_FUNCTION(Sqrt, 16)
FERRULE_FUNCTION(Reciprocal, 17)
FERRULE_FUNCTION(Exp, 18)
FERRULE_FUNCTION(Log, 19)
FERRULE_FUNCTION(Expm1, 20)
FERRULE_FUNCTION(Log1p, 21)
FERRULE_FUNCTION(Erf, 22)
FERRULE_FUNCTION(Sin, 23)
FERRULE_FUNCTION(Cos, 24)
FERRULE_FUNCTION(Tan, 25)
FERRULE_FUNCTION(Asin, 26)
FERRULE_FUNCTION(Acos, 27)
FERRULE_FUNCTION(Atan, 28)
FERRULE_FUNCTION(Sinh, 29)
FERRULE_FUNCTION(Cosh, 30)
FERRULE_FUNCTION(Asinh, 31)
FERRULE_FUNCTION(Acosh, 32)
FERRULE_FUNCTION(Atanh, 33)
FERRULE_FUNCTION(ThresholdedRelu, 34)  // Zero up to alpha.
FERRULE_FUNCTION(Elu, 35)  // beta * x, and beta * alpha * (exp(x) - 1) below zero.
FERRULE_FUNCTION(Celu, 36)  // alpha * (exp(x / alpha) - 1) below zero.
FERRULE_FUNCTION(Softplus, 37)
FERRULE_FUNCTION(Softsign, 38)
FERRULE_FUNCTION(Mish, 39)
FERRULE_FUNCTION(Shrink, 40)  // Zero within alpha of zero, and elsewhere beta nearer to zero.
FERRULE_FUNCTION(Not, 41)  // Of a bool, or of each bit.
FERRULE_FUNCTION(Cast, 42)  // To the type of the result.
FERRULE_FUNCTION(IsNaN, 43)
FERRULE_FUNCTION(IsInf, 44)  // Minus infinity counts unless alpha is zero, and plus unless beta is.

// Of two. Integers wrap around, their division truncates, and their division by zero is an error.
FERRULE_FUNCTION(Equal, 45)
FERRULE_FUNCTION(Less, 46)
FERRULE_FUNCTION(LessOrEqual, 47)
FERRULE_FUNCTION(Add, 48)
FERRULE_FUNCTION(Sub, 49)
FERRULE_FUNCTION(Mul, 50)
FERRULE_FUNCTION(Div, 51)
FERRULE_FUNCTION(Pow, 52)
FERRULE_FUNCTION(Mod, 53)  // With the sign of the divisor.
FERRULE_FUNCTION(FMod, 54)  // With the sign of the dividend.
FERRULE_FUNCTION(Min, 55)  // NaN if either is, like Max.
FERRULE_FUNCTION(Max, 56)
FERRULE_FUNCTION(PRelu, 57)
FERRULE_FUNCTION(And, 58)  // Of bools, or of each bit, like Or and Xor.
FERRULE_FUNCTION(Or, 59)
FERRULE_FUNCTION(Xor, 60)
FERRULE_FUNCTION(ShiftLeft, 61)
FERRULE_FUNCTION(ShiftRight, 62)

// Of three.
FERRULE_FUNCTION(Where, 63)  // (condition, if_true, if_false).
FERRULE_FUNCTION(Clip, 64)  // (x, min, max). Where min is above max, the result is max. NaN stays NaN.
