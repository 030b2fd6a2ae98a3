; Whether this x86-64 processor, and its system, have every bit of @needs. See features.py.

@needs = external constant [5 x i32]

define internal i1 @supported() #0 {
entry:
  %basic = call { i32, i32, i32, i32 } @cpuid(i32 0)
  %leaves = extractvalue { i32, i32, i32, i32 } %basic, 0
  %first = call { i32, i32, i32, i32 } @cpuid(i32 1)
  %word0 = extractvalue { i32, i32, i32, i32 } %first, 2
  %seventh.any = call { i32, i32, i32, i32 } @cpuid(i32 7)
  %has.seventh = icmp uge i32 %leaves, 7
  %seventh = select i1 %has.seventh, { i32, i32, i32, i32 } %seventh.any, { i32, i32, i32, i32 } zeroinitializer
  %word1 = extractvalue { i32, i32, i32, i32 } %seventh, 1
  %word2 = extractvalue { i32, i32, i32, i32 } %seventh, 2
  %extended = call { i32, i32, i32, i32 } @cpuid(i32 -2147483647)
  %word3 = extractvalue { i32, i32, i32, i32 } %extended, 2
  %osxsave = and i32 %word0, 134217728  ; without it, xgetbv faults
  %can.ask = icmp ne i32 %osxsave, 0
  br i1 %can.ask, label %ask, label %compare
ask:
  %state = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved = extractvalue { i32, i32 } %state, 0
  br label %compare
compare:
  %word4 = phi i32 [ 0, %entry ], [ %saved, %ask ]
  %one = insertelement <5 x i32> poison, i32 %word0, i32 0
  %two = insertelement <5 x i32> %one, i32 %word1, i32 1
  %three = insertelement <5 x i32> %two, i32 %word2, i32 2
  %four = insertelement <5 x i32> %three, i32 %word3, i32 3
  %words = insertelement <5 x i32> %four, i32 %word4, i32 4
  %needs = load <5 x i32>, ptr @needs, align 4
  %present = and <5 x i32> %words, %needs
  %each = icmp eq <5 x i32> %present, %needs
  %all = call i1 @llvm.vector.reduce.and.v5i1(<5 x i1> %each)
  ret i1 %all
}

define internal { i32, i32, i32, i32 } @cpuid(i32 %leaf) #0 {
  %words = call { i32, i32, i32, i32 } asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 0)
  ret { i32, i32, i32, i32 } %words
}
