; Runs a list of launches on several threads, with no Python between them. pool.py starts these
; functions, and defines @relax and @now.
;
; A caller leads its own run. It cuts each launch into units, and gives every seat of its team a
; range of them. A thread takes units from the front of its own range, so that it meets the rows
; that it wrote in the last launch, and then from the back of the others'. The leader waits only
; for units that have been taken, so a helper that is asleep or has no core delays nobody.

%Line = type [16 x i64]  ; a pair of cache lines, of which the first word is used
%Team = type {
  ptr, ptr, ptr,  ; 0 kernel, 1 slots, 2 picks
  i64, i64, i64,  ; 3 items, 4 items in a unit, 5 seats
  [10 x i64],
  %Line,          ; 7 units not yet finished
  [0 x %Line]     ; 8 each seat's range: its end in the high half, and its front in the low
}
%Helper = type { ptr, ptr, ptr, i64, i64, [11 x i64] }  ; pool, scratch, lock, seat, is asleep
%Pool = type {
  i64, i64,        ; 0 launches so far, 1 a bit for each team in use
  i64, i64,        ; 2 helpers asleep, 3 bytes in a team
  ptr,             ; 4 the 64 teams
  [11 x i64],
  [0 x %Helper]    ; 6 by seat; the leader has seat 0
}
%Run = type {
  ptr, i64, ptr,  ; 0 steps, 1 how many, 2 slots
  i64, i64,       ; 3 threads, 4 whether to return after each launch
  ptr,            ; 5 a team of one seat that no helper sees
  i64, ptr, i64,  ; 6 position, 7 team, 8 its bit
  i64, i64, i64   ; 9 whether a launch is under way, 10 and 11 its start and end
}
; A launch is { kernel, picks, slot of its items, slot of its cycles }. With no kernel, it is a jump:
; { null, step, slot of a counter, slot of its limit } counts a trip, and goes on after the last.
; { 1, stride, slot of a counter, slot of a buffer } follows the jump that enters a loop. It leaves
; the loop once the counter times the stride has reached the number in that buffer.
%Step = type { ptr, i64, i64, i64 }

declare i32 @onnx_plaidml_acquire(ptr, i32)
declare void @onnx_plaidml_release(ptr)
declare i32 @onnx_plaidml_yield()
declare i64 @llvm.ctpop.i64(i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Gives 0 when the run is over. It gives 1 earlier, after a fifth of a second, so that Python can
; handle signals. Then call it again, or call @abandon.
define i64 @lead(ptr %pool, ptr %run, ptr %scratch) {
start:
  %position.at = getelementptr %Run, ptr %run, i64 0, i32 6
  %under_way.at = getelementptr %Run, ptr %run, i64 0, i32 9
  %started.at = getelementptr %Run, ptr %run, i64 0, i32 10
  %ended.at = getelementptr %Run, ptr %run, i64 0, i32 11
  %steps = load ptr, ptr %run
  %count.at = getelementptr %Run, ptr %run, i64 0, i32 1
  %count = load i64, ptr %count.at
  %slots.at = getelementptr %Run, ptr %run, i64 0, i32 2
  %slots = load ptr, ptr %slots.at
  %pauses.at = getelementptr %Run, ptr %run, i64 0, i32 4
  %pauses = load i64, ptr %pauses.at
  %team = call ptr @team_for(ptr %pool, ptr %run)
  %entered = call i64 @now()
  %deadline = add i64 %entered, 200000000
  %under_way = load i64, ptr %under_way.at
  %resumes = icmp ne i64 %under_way, 0
  br i1 %resumes, label %working, label %next
next:
  %position = load i64, ptr %position.at
  %is_over = icmp sge i64 %position, %count
  br i1 %is_over, label %over, label %fetch
fetch:
  %following = add i64 %position, 1
  store i64 %following, ptr %position.at
  %step = getelementptr %Step, ptr %steps, i64 %position
  %kernel = load ptr, ptr %step
  %operand.at = getelementptr %Step, ptr %step, i64 0, i32 1
  %number.at = getelementptr %Step, ptr %step, i64 0, i32 2
  %number = load i64, ptr %number.at
  %slot = getelementptr i64, ptr %slots, i64 %number
  %value = load i64, ptr %slot
  %limit.number.at = getelementptr %Step, ptr %step, i64 0, i32 3
  %limit.number = load i64, ptr %limit.number.at
  %limit.at = getelementptr i64, ptr %slots, i64 %limit.number
  %limit = load i64, ptr %limit.at
  %kind = ptrtoint ptr %kernel to i64
  switch i64 %kind, label %launch [i64 0, label %trip  i64 1, label %test]
test:
  %due.at = inttoptr i64 %limit to ptr
  %due = load i64, ptr %due.at, align 1
  %stride = load i64, ptr %operand.at
  %made = mul i64 %value, %stride
  %is_due.trip = icmp slt i64 %made, %due
  br i1 %is_due.trip, label %next, label %break
break:
  store i64 -1, ptr %slot
  %exit.at = getelementptr %Step, ptr %step, i64 -1, i32 1
  %last = load i64, ptr %exit.at
  %exit = add i64 %last, 1
  store i64 %exit, ptr %position.at
  br label %next
trip:
  %trips = add i64 %value, 1
  %again = icmp slt i64 %trips, %limit
  %counter = select i1 %again, i64 %trips, i64 -1
  store i64 %counter, ptr %slot
  %target = load i64, ptr %operand.at
  %destination = select i1 %again, i64 %target, i64 %following
  store i64 %destination, ptr %position.at
  br label %next
launch:
  %is_empty = icmp sle i64 %value, 0
  br i1 %is_empty, label %next, label %begin
begin:
  %started = call i64 @now()
  store i64 %started, ptr %started.at
  %picks = load ptr, ptr %operand.at
  %is_one = icmp eq i64 %value, 1
  %is_short = icmp slt i64 %limit, 16000  ; cycles: sharing these out would take longer
  %is_single = or i1 %is_one, %is_short
  br i1 %is_single, label %single, label %several
single:
  call void %kernel(ptr %slots, ptr %picks, ptr %scratch, i64 0, i64 %value)
  br label %finished
several:
  store i64 1, ptr %under_way.at
  call void @publish(ptr %pool, ptr %run, ptr %kernel, ptr %picks, i64 %value)
  br label %working
working:
  %is_late = call i1 @work(ptr %team, i64 0, ptr %scratch, i64 %deadline)
  br i1 %is_late, label %pause, label %joining
joining:
  call void @join(ptr %team)
  store i64 0, ptr %under_way.at
  br label %finished
finished:
  %ended = call i64 @now()
  store i64 %ended, ptr %ended.at
  %is_due = icmp sgt i64 %ended, %deadline
  %is_asked = icmp ne i64 %pauses, 0
  %stops = or i1 %is_due, %is_asked
  br i1 %stops, label %pause, label %next
pause:
  ret i64 1
over:
  call void @leave(ptr %pool, ptr %run)
  ret i64 0
}

; Ends a run that has paused. No thread is inside its kernels afterwards.
define void @abandon(ptr %pool, ptr %run) {
start:
  %team.at = getelementptr %Run, ptr %run, i64 0, i32 7
  %team = load ptr, ptr %team.at
  %has_none = icmp eq ptr %team, null
  br i1 %has_none, label %done, label %drain
drain:
  call i1 @work(ptr %team, i64 0, ptr null, i64 0)
  call void @join(ptr %team)
  call void @leave(ptr %pool, ptr %run)
  br label %done
done:
  ret void
}

; A helper's whole life. It spins while launches keep coming, and sleeps after a millisecond.
define void @help(ptr %helper) {
start:
  %pool = load ptr, ptr %helper
  %lock.at = getelementptr %Helper, ptr %helper, i64 0, i32 2
  %lock = load ptr, ptr %lock.at
  %asleep.at = getelementptr %Helper, ptr %helper, i64 0, i32 4
  %sleepers.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  br label %awake
awake:
  %woken = call i64 @now()
  br label %look
look:
  %last_wanted = phi i64 [%woken, %awake], [%since, %idle]
  %seen = load atomic i64, ptr %pool acquire, align 8
  %has_seat = call i1 @visit_teams(ptr %helper)
  %visited = call i64 @now()
  %since = select i1 %has_seat, i64 %visited, i64 %last_wanted
  br label %spin
spin:
  %waited = call i64 @linger(i64 %since)
  %is_bored = icmp sgt i64 %waited, 1000000
  br i1 %is_bored, label %sleep, label %idle
idle:
  %launches = load atomic i64, ptr %pool monotonic, align 8
  %is_quiet = icmp eq i64 %launches, %seen
  br i1 %is_quiet, label %spin, label %look
sleep:  ; a launch that comes just now is missed, and its leader does the work
  atomicrmw add ptr %sleepers.at, i64 1 seq_cst
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  call i32 @onnx_plaidml_acquire(ptr %lock, i32 1)
  br label %awake
}

; Works in each team that has a seat for this helper, and says whether there was one.
define internal i1 @visit_teams(ptr %helper) {
start:
  %pool = load ptr, ptr %helper
  %scratch.at = getelementptr %Helper, ptr %helper, i64 0, i32 1
  %scratch = load ptr, ptr %scratch.at
  %seat.at = getelementptr %Helper, ptr %helper, i64 0, i32 3
  %seat = load i64, ptr %seat.at
  %in_use.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %in_use = load atomic i64, ptr %in_use.at acquire, align 8
  br label %next
next:
  %left = phi i64 [%in_use, %start], [%others, %visit], [%others, %sit]
  %had_seat = phi i1 [false, %start], [%had_seat, %visit], [true, %sit]
  %is_over = icmp eq i64 %left, 0
  br i1 %is_over, label %done, label %visit
visit:
  %below = sub i64 %left, 1
  %others = and i64 %left, %below
  %team = call ptr @team_of(ptr %pool, i64 %left)
  %seats.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %seats = load atomic i64, ptr %seats.at monotonic, align 8
  %has_seat = icmp slt i64 %seat, %seats
  br i1 %has_seat, label %sit, label %next
sit:
  call i1 @work(ptr %team, i64 %seat, ptr %scratch, i64 0)
  br label %next
done:
  ret i1 %had_seat
}

; Takes units until none is left, or until a deadline that is not 0 has passed, and says which.
; Without scratch memory it drops them.
define internal i1 @work(ptr %team, i64 %seat, ptr %scratch, i64 %deadline) {
start:
  %seats.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %seats = load atomic i64, ptr %seats.at monotonic, align 8
  br label %take
take:
  %tried = phi i64 [0, %start], [%tried.next, %empty], [%tried, %ran], [%tried, %check]
  %done = phi i64 [0, %start], [%done, %empty], [%done.next, %ran], [%done.next, %check]
  %further = add i64 %seat, %tried
  %wraps = icmp sge i64 %further, %seats
  %wrapped = sub i64 %further, %seats
  %owner = select i1 %wraps, i64 %wrapped, i64 %further
  %range = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %owner
  %is_own = icmp eq i64 %tried, 0
  %unit = call i64 @claim(ptr %range, i1 %is_own)
  %is_empty = icmp slt i64 %unit, 0
  br i1 %is_empty, label %empty, label %claimed
empty:
  %tried.next = add i64 %tried, 1
  %has_more = icmp slt i64 %tried.next, %seats
  br i1 %has_more, label %take, label %report
claimed:  ; the launch cannot end now, so what the team says about it holds still
  %done.next = add i64 %done, 1
  %drops = icmp eq ptr %scratch, null
  br i1 %drops, label %ran, label %run
run:
  %kernel = load ptr, ptr %team
  %slots.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %slots = load ptr, ptr %slots.at
  %picks.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %picks = load ptr, ptr %picks.at
  %items.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %items = load i64, ptr %items.at
  %grain.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %grain = load i64, ptr %grain.at
  %first = mul i64 %unit, %grain
  %beyond = add i64 %first, %grain
  %end = call i64 @llvm.smin.i64(i64 %beyond, i64 %items)
  call void %kernel(ptr %slots, ptr %picks, ptr %scratch, i64 %first, i64 %end)
  br label %ran
ran:
  %has_deadline = icmp ne i64 %deadline, 0
  br i1 %has_deadline, label %check, label %take
check:
  %time = call i64 @now()
  %is_due = icmp sgt i64 %time, %deadline
  br i1 %is_due, label %report, label %take
report:
  %is_late = phi i1 [false, %empty], [true, %check]
  %total = phi i64 [%done, %empty], [%done.next, %check]
  %did_any = icmp ne i64 %total, 0
  br i1 %did_any, label %count, label %leave
count:
  %unfinished.at = getelementptr %Team, ptr %team, i64 0, i32 7
  atomicrmw sub ptr %unfinished.at, i64 %total release
  br label %leave
leave:
  ret i1 %is_late
}

; A unit from the front or from the back of a range; -1 if it is empty.
define internal i64 @claim(ptr %range, i1 %from_front) {
start:
  %found = load atomic i64, ptr %range monotonic, align 8
  br label %try
try:
  %both = phi i64 [%found, %start], [%changed, %swap]
  %front = and i64 %both, 4294967295
  %end = lshr i64 %both, 32
  %is_empty = icmp uge i64 %front, %end
  br i1 %is_empty, label %none, label %swap
swap:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %both, %change
  %outcome = cmpxchg ptr %range, i64 %both, i64 %rest acquire monotonic
  %changed = extractvalue { i64, i1 } %outcome, 0
  %has_won = extractvalue { i64, i1 } %outcome, 1
  br i1 %has_won, label %won, label %try
won:
  %back = sub i64 %end, 1
  %unit = select i1 %from_front, i64 %front, i64 %back
  ret i64 %unit
none:
  ret i64 -1
}

; Hands out a launch. Each further caller takes a core, so it costs the team a seat.
define internal void @publish(ptr %pool, ptr %run, ptr %kernel, ptr %picks, i64 %items) {
start:
  %team.at = getelementptr %Run, ptr %run, i64 0, i32 7
  %team = load ptr, ptr %team.at
  %bit.at = getelementptr %Run, ptr %run, i64 0, i32 8
  %bit = load i64, ptr %bit.at
  %threads.at = getelementptr %Run, ptr %run, i64 0, i32 3
  %threads = load i64, ptr %threads.at
  %in_use.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %in_use = load atomic i64, ptr %in_use.at monotonic, align 8
  %others = xor i64 %in_use, %bit
  %rivals = call i64 @llvm.ctpop.i64(i64 %others)
  %free = sub i64 %threads, %rivals
  %useful = call i64 @llvm.smin.i64(i64 %free, i64 %items)
  %shared = call i64 @llvm.smax.i64(i64 %useful, i64 1)
  %is_alone = icmp eq i64 %bit, 0
  %seats = select i1 %is_alone, i64 1, i64 %shared
  %most_units = mul i64 %seats, 1048576
  %last_item = sub i64 %items, 1
  %coarse = udiv i64 %last_item, %most_units
  %grain = add i64 %coarse, 1
  %last_unit = udiv i64 %last_item, %grain
  %units = add i64 %last_unit, 1
  %run_slots.at = getelementptr %Run, ptr %run, i64 0, i32 2
  %slots = load ptr, ptr %run_slots.at
  store ptr %kernel, ptr %team
  %slots.at = getelementptr %Team, ptr %team, i64 0, i32 1
  store ptr %slots, ptr %slots.at
  %picks.at = getelementptr %Team, ptr %team, i64 0, i32 2
  store ptr %picks, ptr %picks.at
  %items.at = getelementptr %Team, ptr %team, i64 0, i32 3
  store i64 %items, ptr %items.at
  %grain.at = getelementptr %Team, ptr %team, i64 0, i32 4
  store i64 %grain, ptr %grain.at
  %seats.at = getelementptr %Team, ptr %team, i64 0, i32 5
  store atomic i64 %seats, ptr %seats.at monotonic, align 8
  %unfinished.at = getelementptr %Team, ptr %team, i64 0, i32 7
  store atomic i64 %units, ptr %unfinished.at monotonic, align 8
  br label %deal
deal:
  %seat = phi i64 [0, %start], [%seat.next, %deal]
  %front = phi i64 [0, %start], [%end, %deal]
  %seat.next = add i64 %seat, 1
  %scaled = mul i64 %units, %seat.next
  %end = udiv i64 %scaled, %seats
  %high = shl i64 %end, 32
  %both = or i64 %high, %front
  %range = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %seat
  store atomic i64 %both, ptr %range release, align 8
  %has_more = icmp slt i64 %seat.next, %seats
  br i1 %has_more, label %deal, label %dealt
dealt:
  %needs_help = icmp sgt i64 %seats, 1
  br i1 %needs_help, label %announce, label %done
announce:
  atomicrmw add ptr %pool, i64 1 seq_cst
  call void @wake(ptr %pool, i64 %seats)
  br label %done
done:
  ret void
}

define internal void @wake(ptr %pool, i64 %seats) {
start:
  %sleepers.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  br label %next
next:
  %before = phi i64 [0, %start], [%seat, %look], [%seat, %take], [%seat, %rouse]
  %seat = add i64 %before, 1
  %sleepers = load atomic i64, ptr %sleepers.at monotonic, align 8
  %any_sleeps = icmp sgt i64 %sleepers, 0
  %is_needed = icmp slt i64 %seat, %seats
  %goes_on = and i1 %any_sleeps, %is_needed
  br i1 %goes_on, label %look, label %done
look:
  %asleep.at = getelementptr %Pool, ptr %pool, i64 0, i32 6, i64 %seat, i32 4
  %seems = load atomic i64, ptr %asleep.at monotonic, align 8
  %seems_asleep = icmp ne i64 %seems, 0
  br i1 %seems_asleep, label %take, label %next
take:
  %was = atomicrmw xchg ptr %asleep.at, i64 0 acquire
  %was_asleep = icmp ne i64 %was, 0
  br i1 %was_asleep, label %rouse, label %next
rouse:
  atomicrmw sub ptr %sleepers.at, i64 1 monotonic
  %lock.at = getelementptr %Pool, ptr %pool, i64 0, i32 6, i64 %seat, i32 2
  %lock = load ptr, ptr %lock.at
  call void @onnx_plaidml_release(ptr %lock)
  br label %next
done:
  ret void
}

; Waits for the units that other threads have taken.
define internal void @join(ptr %team) {
start:
  %unfinished.at = getelementptr %Team, ptr %team, i64 0, i32 7
  %since = call i64 @now()
  br label %look
look:
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %is_over = icmp eq i64 %unfinished, 0
  br i1 %is_over, label %done, label %spin
spin:
  call i64 @linger(i64 %since)
  br label %look
done:
  ret void
}

; One turn of a wait, whose length so far it gives. After 30 microseconds it offers its core, since
; the thread that it waits for may need that.
define internal i64 @linger(i64 %since) {
start:
  call void @relax()
  %time = call i64 @now()
  %waited = sub i64 %time, %since
  %is_long = icmp sgt i64 %waited, 30000
  br i1 %is_long, label %offer, label %done
offer:
  call i32 @onnx_plaidml_yield()
  br label %done
done:
  ret i64 %waited
}

; The run's team: one of the pool's, or its own if it wants no help or all are in use.
define internal ptr @team_for(ptr %pool, ptr %run) {
start:
  %team.at = getelementptr %Run, ptr %run, i64 0, i32 7
  %bit.at = getelementptr %Run, ptr %run, i64 0, i32 8
  %in_use.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %held = load ptr, ptr %team.at
  %has_one = icmp ne ptr %held, null
  br i1 %has_one, label %done, label %try
try:
  %threads.at = getelementptr %Run, ptr %run, i64 0, i32 3
  %threads = load i64, ptr %threads.at
  %in_use = load atomic i64, ptr %in_use.at monotonic, align 8
  %free = xor i64 %in_use, -1
  %above = add i64 %in_use, 1
  %bit = and i64 %free, %above
  %is_any_free = icmp ne i64 %bit, 0
  %wants_help = icmp sgt i64 %threads, 1
  %asks = and i1 %is_any_free, %wants_help
  br i1 %asks, label %take, label %alone
take:
  %with_ours = or i64 %in_use, %bit
  %outcome = cmpxchg ptr %in_use.at, i64 %in_use, i64 %with_ours acquire monotonic
  %has_won = extractvalue { i64, i1 } %outcome, 1
  br i1 %has_won, label %taken, label %try
taken:
  store i64 %bit, ptr %bit.at
  %shared = call ptr @team_of(ptr %pool, i64 %bit)
  br label %done
alone:
  %own.at = getelementptr %Run, ptr %run, i64 0, i32 5
  %own = load ptr, ptr %own.at
  br label %done
done:
  %team = phi ptr [%held, %start], [%shared, %taken], [%own, %alone]
  store ptr %team, ptr %team.at
  ret ptr %team
}

; The team of the lowest bit.
define internal ptr @team_of(ptr %pool, i64 %bits) {
  %number = call i64 @llvm.cttz.i64(i64 %bits, i1 true)
  %size.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %size = load i64, ptr %size.at
  %teams.at = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %teams = load ptr, ptr %teams.at
  %offset = mul i64 %number, %size
  %team = getelementptr i8, ptr %teams, i64 %offset
  ret ptr %team
}

; Gives the team back, and leaves the run ready to start again.
define internal void @leave(ptr %pool, ptr %run) {
  %position.at = getelementptr %Run, ptr %run, i64 0, i32 6
  %bit.at = getelementptr %Run, ptr %run, i64 0, i32 8
  %bit = load i64, ptr %bit.at
  store <4 x i64> zeroinitializer, ptr %position.at, align 8
  %in_use.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  atomicrmw sub ptr %in_use.at, i64 %bit release
  ret void
}
