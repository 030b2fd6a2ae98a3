; Whether Linux reports every bit of @needs for this AArch64 processor. See features.py.

@needs = external constant [6 x i32]

declare i64 @getauxval(i64)

define internal i1 @supported() #0 {
entry:
  %hwcap = call i64 @getauxval(i64 16)
  %hwcap2 = call i64 @getauxval(i64 26)
  %word0 = trunc i64 %hwcap to i32
  %word1 = trunc i64 %hwcap2 to i32
  %one = insertelement <2 x i32> poison, i32 %word0, i32 0
  %words = insertelement <2 x i32> %one, i32 %word1, i32 1
  %needs = load <2 x i32>, ptr @needs, align 4
  %present = and <2 x i32> %words, %needs
  %each = icmp eq <2 x i32> %present, %needs
  %all = call i1 @llvm.vector.reduce.and.v2i1(<2 x i1> %each)
  ret i1 %all
}
