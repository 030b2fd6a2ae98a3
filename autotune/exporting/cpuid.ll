; Whether this x86-64 processor, and its system, have every bit of @needs. See features.py.

@needs = external constant [6 x i32]

define internal i1 @supported() #0 {
entry:
  %basic = call { i32, i32, i32, i32 } @cpuid(i32 0, i32 0)
  %leaves = extractvalue { i32, i32, i32, i32 } %basic, 0
  %first = call { i32, i32, i32, i32 } @cpuid(i32 1, i32 0)
  %word0 = extractvalue { i32, i32, i32, i32 } %first, 2
  %seventh.any = call { i32, i32, i32, i32 } @cpuid(i32 7, i32 0)
  %has.seventh = icmp uge i32 %leaves, 7
  %seventh = select i1 %has.seventh, { i32, i32, i32, i32 } %seventh.any, { i32, i32, i32, i32 } zeroinitializer
  %word1 = extractvalue { i32, i32, i32, i32 } %seventh, 1
  %word2 = extractvalue { i32, i32, i32, i32 } %seventh, 2
  %subleaves = extractvalue { i32, i32, i32, i32 } %seventh, 0
  %has.more = icmp uge i32 %subleaves, 1
  %more = call { i32, i32, i32, i32 } @cpuid(i32 7, i32 1)
  %word4.any = extractvalue { i32, i32, i32, i32 } %more, 0
  %word4 = select i1 %has.more, i32 %word4.any, i32 0
  %extended = call { i32, i32, i32, i32 } @cpuid(i32 -2147483647, i32 0)
  %word3 = extractvalue { i32, i32, i32, i32 } %extended, 2
  %osxsave = and i32 %word0, 134217728  ; without it, xgetbv faults
  %can.ask = icmp ne i32 %osxsave, 0
  br i1 %can.ask, label %ask, label %compare
ask:
  %state = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved = extractvalue { i32, i32 } %state, 0
  br label %compare
compare:
  %word5 = phi i32 [ 0, %entry ], [ %saved, %ask ]
  %one = insertelement <6 x i32> poison, i32 %word0, i32 0
  %two = insertelement <6 x i32> %one, i32 %word1, i32 1
  %three = insertelement <6 x i32> %two, i32 %word2, i32 2
  %four = insertelement <6 x i32> %three, i32 %word3, i32 3
  %five = insertelement <6 x i32> %four, i32 %word4, i32 4
  %words = insertelement <6 x i32> %five, i32 %word5, i32 5
  %needs = load <6 x i32>, ptr @needs, align 4
  %present = and <6 x i32> %words, %needs
  %each = icmp eq <6 x i32> %present, %needs
  %all = call i1 @llvm.vector.reduce.and.v6i1(<6 x i1> %each)
  ret i1 %all
}

define internal { i32, i32, i32, i32 } @cpuid(i32 %leaf, i32 %subleaf) #0 {
  %words = call { i32, i32, i32, i32 } asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %subleaf)
  ret { i32, i32, i32, i32 } %words
}
