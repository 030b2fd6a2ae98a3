; What an exported function needs around its kernels. It follows pool.ll in one module.
; Functions marked #0 run before the processor is known to be good, so they use no later instruction.

@most_threads = external constant i64
@spin = external constant i64
@clock = external constant i64

@pool_once = global i32 0  ; PTHREAD_ONCE_INIT. Like the pool, it is shared by all of a program's exports
@once = internal global i32 0
@threads = internal global i64 0  ; it stays 0 on a processor that cannot run the kernels
@setting = private constant [21 x i8] c"AUTOTUNE_NUM_THREADS\00"

declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare ptr @malloc(i64)
declare ptr @memchr(ptr, i32, i64)
declare void @free(ptr)

define i1 @ready() #0 {
  call i32 @pthread_once(ptr @once, ptr @examine)
  %threads = load i64, ptr @threads
  %good = icmp ne i64 %threads, 0
  ret i1 %good
}

define internal void @examine() #0 {
entry:
  %good = call i1 @supported()
  br i1 %good, label %start, label %done
start:
  call i32 @pthread_once(ptr @pool_once, ptr @start_pool)
  %threads = call i64 @count_threads()
  store i64 %threads, ptr @threads
  br label %done
done:
  ret void
}

define internal void @start_pool() {
  call void @empty_pool()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @empty_pool)
  ret void
}

define internal void @empty_pool() {
  %spin = load i64, ptr @spin
  %clock = load i64, ptr @clock
  call void @reset_pool(ptr @pool, i64 %spin, i64 %clock)
  ret void
}

; The setting if it is from 1 to 256. Otherwise the cores that we may use, up to @most_threads.
define internal i64 @count_threads() {
entry:
  %mask = alloca i1024, align 8
  %text = call ptr @getenv(ptr @setting)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %cores, label %read
read:
  %asked = call i64 @strtol(ptr %text, ptr null, i32 10)
  %less = sub i64 %asked, 1
  %valid = icmp ult i64 %less, 256
  br i1 %valid, label %given, label %cores
given:
  ret i64 %asked
cores:
  store i1024 -1, ptr %mask, align 8  ; which stays if the system has more cores than this
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %bits = load i1024, ptr %mask, align 8
  %set = call i1024 @llvm.ctpop.i1024(i1024 %bits)
  %usable = trunc i1024 %set to i64
  %most = load i64, ptr @most_threads
  %threads = call i64 @llvm.smin.i64(i64 %usable, i64 %most)
  ret i64 %threads
}

; Run a kernel on a workspace of this call's own. The results are those of header.py.
define i32 @launch(ptr %kernel, ptr %arguments, i64 %bytes) {
entry:
  %padded = add i64 %bytes, 64
  %memory = call ptr @malloc(i64 %padded)
  %exhausted = icmp eq ptr %memory, null
  br i1 %exhausted, label %fail, label %run
fail:
  ret i32 3
run:
  %beyond = getelementptr i8, ptr %memory, i64 63
  %workspace = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %threads = load i64, ptr @threads
  call void %kernel(ptr %arguments, ptr %workspace, ptr @pool, i64 %threads)
  call void @free(ptr %memory)
  ret i32 0
}

; Run a kernel that flags indices out of range. Its output, `count` bytes, goes in at `slot`.
define i32 @guard(ptr %kernel, ptr %arguments, i64 %bytes, ptr %slot, i64 %count) {
entry:
  %flags = call ptr @malloc(i64 %count)
  %exhausted = icmp eq ptr %flags, null
  br i1 %exhausted, label %done, label %run
run:
  store ptr %flags, ptr %slot
  %status = call i32 @launch(ptr %kernel, ptr %arguments, i64 %bytes)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %done, label %look
look:
  %found = call ptr @memchr(ptr %flags, i32 1, i64 %count)
  %clean = icmp eq ptr %found, null
  %verdict = select i1 %clean, i32 0, i32 4
  br label %done
done:
  %result = phi i32 [ 3, %entry ], [ %status, %run ], [ %verdict, %look ]
  call void @free(ptr %flags)
  ret i32 %result
}

; The rest is for models, whose kernels share one block of memory in each call.

@spare = internal global ptr null  ; the last call's block, whose pages are already there

declare ptr @aligned_alloc(i64, i64)

define ptr @take_memory(i64 %bytes) {
entry:
  %kept = atomicrmw xchg ptr @spare, ptr null acq_rel
  %none = icmp eq ptr %kept, null
  br i1 %none, label %allocate, label %reuse
reuse:
  ret ptr %kept
allocate:
  %new = call ptr @aligned_alloc(i64 64, i64 %bytes)
  ret ptr %new
}

define void @return_memory(ptr %memory) {
  %other = atomicrmw xchg ptr @spare, ptr %memory acq_rel
  call void @free(ptr %other)
  ret void
}

define void @run_kernel(ptr %kernel, ptr %arguments, ptr %workspace) {
  %threads = load i64, ptr @threads
  call void %kernel(ptr %arguments, ptr %workspace, ptr @pool, i64 %threads)
  ret void
}
