; Carries out a table of OpenCL calls, with no Python between them and no events.
; native_loop.py writes the table. Every value that may change is in a slot.

%Run = type {
  ptr, ptr,  ; 0 clSetKernelArg, 1 clEnqueueNDRangeKernel
  ptr, ptr,  ; 2 steps, 3 slots
  ptr, i64,  ; 4 the command queue, 5 the most launches and trips in one call
  i64, i64   ; what it leaves: 6 the position of the next step, 7 the work items of the last launch
}
; The kind of a step, a slot, and three more words:
;   0 sets an argument   its value        kernel, the argument's number, its bytes
;   1 launches           its work items   kernel, group size, work items that are too many
;   2 enters a loop      its counter      the step that ends the loop
;   3 ends a trip        its counter      the first step of the body, the slot of the trips
;   4 stops, for the host to decide whether a loop goes on
%Step = type { i64, i64, i64, i64, i64 }

; Returns 0 at the step %end, the driver's negative status at a step that it refuses, 1 at a launch
; of too many work items, 2 when it has done its most, and 3 at a step that stops.
define i32 @carry_out(ptr %run, i64 %start, i64 %end) {
entry:
  %set_argument = load ptr, ptr %run
  %enqueue.at = getelementptr %Run, ptr %run, i32 0, i32 1
  %steps.at = getelementptr %Run, ptr %run, i32 0, i32 2
  %slots.at = getelementptr %Run, ptr %run, i32 0, i32 3
  %queue.at = getelementptr %Run, ptr %run, i32 0, i32 4
  %most.at = getelementptr %Run, ptr %run, i32 0, i32 5
  %position.at = getelementptr %Run, ptr %run, i32 0, i32 6
  %items.at = getelementptr %Run, ptr %run, i32 0, i32 7
  %enqueue = load ptr, ptr %enqueue.at
  %steps = load ptr, ptr %steps.at
  %slots = load ptr, ptr %slots.at
  %queue = load ptr, ptr %queue.at
  %most = load i64, ptr %most.at
  br label %next

next:
  %position = phi i64 [%start, %entry], [%following, %set], [%following, %launch],
                      [%following, %launched], [%first, %enter], [%after_trip, %trip]
  %done = phi i64 [0, %entry], [%done, %set], [%done, %launch],
                  [%one_more, %launched], [%done, %enter], [%one_more, %trip]
  store i64 %position, ptr %position.at
  %is_over = icmp eq i64 %position, %end
  br i1 %is_over, label %stop, label %pace

pace:
  %is_enough = icmp eq i64 %done, %most
  br i1 %is_enough, label %stop, label %decode

decode:
  %step = getelementptr %Step, ptr %steps, i64 %position
  %slot.at = getelementptr %Step, ptr %step, i32 0, i32 1
  %first.at = getelementptr %Step, ptr %step, i32 0, i32 2
  %second.at = getelementptr %Step, ptr %step, i32 0, i32 3
  %third.at = getelementptr %Step, ptr %step, i32 0, i32 4
  %kind = load i64, ptr %step
  %slot = load i64, ptr %slot.at
  %first = load i64, ptr %first.at
  %second = load i64, ptr %second.at
  %third = load i64, ptr %third.at
  %value.at = getelementptr i64, ptr %slots, i64 %slot
  %value = load i64, ptr %value.at
  %kernel = inttoptr i64 %first to ptr
  %following = add i64 %position, 1
  %one_more = add i64 %done, 1
  switch i64 %kind, label %set [i64 1, label %launch  i64 2, label %enter  i64 3, label %trip
                                i64 4, label %stop]

set:  ; the host is little-endian, so a slot starts with its value as an int
  %number = trunc i64 %second to i32
  %set.status = call i32 %set_argument(ptr %kernel, i32 %number, i64 %third, ptr %value.at)
  %is_set = icmp eq i32 %set.status, 0
  br i1 %is_set, label %next, label %stop

launch:
  %is_empty = icmp sle i64 %value, 0
  br i1 %is_empty, label %next, label %round

round:
  %last_item = sub i64 %value, 1
  %last_group = udiv i64 %last_item, %second
  %groups = add i64 %last_group, 1
  %items = mul i64 %groups, %second
  store i64 %items, ptr %items.at
  %is_too_many = icmp uge i64 %items, %third
  br i1 %is_too_many, label %stop, label %launched

launched:
  %launch.status = call i32 %enqueue(ptr %queue, ptr %kernel, i32 1, ptr null, ptr %items.at,
                                     ptr %second.at, i32 0, ptr null, ptr null)
  %is_launched = icmp eq i32 %launch.status, 0
  br i1 %is_launched, label %next, label %stop

enter:
  store i64 -1, ptr %value.at
  br label %next

trip:
  %counted = add i64 %value, 1
  store i64 %counted, ptr %value.at
  %trips.at = getelementptr i64, ptr %slots, i64 %second
  %trips = load i64, ptr %trips.at
  %goes_on = icmp slt i64 %counted, %trips
  %after_trip = select i1 %goes_on, i64 %first, i64 %following
  br label %next

stop:
  %outcome = phi i32 [0, %next], [%set.status, %set], [%launch.status, %launched],
                     [1, %round], [2, %pace], [3, %decode]
  ret i32 %outcome
}
