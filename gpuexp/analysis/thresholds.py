"""Every number by which a finding or a verdict is decided, with its reason.

An excess is a call's time beyond what it should have taken. `_NS` is a time, `_FACTOR` multiplies one, and
`_SHARE` is a part of a whole.
"""

US, MS = 1_000, 1_000_000

# Evidence

# A cause is blamed for a slow call, a gap or a shift only if it explains at least this much of the excess.
COVERED_SHARE = 0.5
# A counter that spans more than the call counts for it only up to this, or it would be of other calls.
OWN_SIZE_FACTOR = 1.5
# A cost in every call is worth a finding from this part of the call.
LEVEL_SHARE = 0.3
# A typical value is the median of about this many calls, since more would not move it.
TYPICAL_CALLS = 5000

# First calls

# Every first call is somewhat slow. It counts once it takes twice a later one's time, and this much more.
SLOW_FIRST_CALL_NS = 200 * US
# Of points that share a worker only the first pays for what they share, so this counts in a single process.
LONG_FIRST_CALL_NS = 10 * MS
# Running code for the first time brings in its pages. Around each of those faults passes at most this much time.
FIRST_FAULT_NS = 200 * US
# And this much for a page that has to be read from a disk.
DISK_FAULT_NS = 2 * MS
# A first use is worth more than a remark from here on, or where first calls are what the sweep is about.
NOTABLE_FIRST_CALL_NS = 1000 * MS
# Where page faults explain this much of it, it was the first touch of a buffer and not a new shape.
FIRST_TOUCH_SHARE = 0.2
# On the CPU, preparing for a shape is work. A thread that slept for this long was waiting for something else.
LONG_SLEEP_NS = 10 * MS

# Spikes

# A spike exceeds its neighbours' median by all three. Interrupts and cache misses stay under them.
SPIKE_NS = 50 * US
SPIKE_SHARE = 0.5
SPIKE_SCATTER_FACTOR = 8
# Its neighbours are a block of at least this many calls, of which a process has at most so many.
BLOCK_CALLS = 25
MOST_BLOCKS = 40
# With fewer blocks a step cannot be told from a spike anyway, and all calls are neighbours.
LEAST_BLOCKS = 4
# Cool caches cost a call under this, plus twice its usual time up to as much again.
COOL_NS = 1 * MS
# So many calls of a burst still feel the gap. Each position is held to itself, and by a wide margin.
COOLED_POSITIONS = 8
COOLED_FACTOR, COOLED_NS = 3, 1 * MS
# Calls have two levels if the quartiles are this far apart, few calls lie between them, and they keep switching.
TWO_LEVELS_CALLS = 20
TWO_LEVELS_FACTOR = 3
BETWEEN_FACTOR, BETWEEN_SHARE = 1.5, 0.15
# From a process's first half to its second, the lower level may move by this share of the way to the upper one.
LOWER_LEVEL_DRIFT_SHARE = 0.15
LEAST_SWITCHES, SWITCHES_SHARE = 8, 0.1
# Every machine hiccups. Spikes are a finding for a real share of the time, or for one that anyone would see.
SPIKES_SHARE, SPIKES_NS = 0.1, 2 * MS
VISIBLE_SPIKE_NS, VISIBLE_SPIKE_FACTOR = 20 * MS, 5
# Extra CPU time beyond this is the call's own work, whatever else it waited for. That clock moves in ticks of 4 ms.
OWN_WORK_NS = 8 * MS
# Spikes under a tenth of the longest are left out where the rest are this much of the time: they blur a period.
SMALL_SPIKE_SHARE, LONG_SPIKES_SHARE = 0.1, 0.9
# A period needs this many intervals in one process, most of which keep close to their median.
PERIOD_INTERVALS = 3
PERIOD_ERROR_SHARE, PERIOD_KEPT_SHARE = 0.1, 0.7
# A period in time needs this many calls from stall to stall. Stalls in a row only show their own length.
PERIOD_CALLS = 4
# Stalls without a period are given by their calls' numbers, if those are so few and the same in every process.
NAMED_CALLS = 3

# Steps and drift

# A process needs this many calls, which are cut into at most so many blocks of at least so many calls.
SHIFT_CALLS, SHIFT_BLOCKS, SHIFT_BLOCK_CALLS = 40, 20, 5
# It is a step if this much of the change lies within four blocks. A drift is measured between its end fifths.
STEP_SHARE, DRIFT_END_SHARE = 0.8, 0.2
# A host's speed wanders by itself. So the fewer the processes that agree, the larger a change must be.
SHIFT_FACTORS = ((5, 1.2), (3, 1.4), (1, 2.5))
# It also comes back by itself. In a lasting change, this share of late blocks lie beyond the early ones.
LASTING_SHARE = 0.9
# Where calls wait for a CPU for this share of their time, a shift is looked for in the rest of it too.
BUSY_SHARE = 0.1
# The share of the processes that must show a shift, or the cost of a gap.
AGREEING_SHARE = 0.8
# The share of the level's variance that one split must explain. An even drift leaves a quarter unexplained.
STEP_FIT, DRIFT_FIT = 0.65, 0.5
# A smaller change, or cost of a gap, is within what the harness itself varies by.
LEAST_CHANGE_NS = 2 * US

# Gaps

# A gap has a cost if the call after it is slower by the share overall, and by the factor in most processes.
GAP_SHARE, GAP_PROCESS_FACTOR = 0.25, 1.1
# Cold caches have cost short calls up to about 0.25 ms. This leaves room for slower hosts and thread pools.
MOST_COLD_NS, MOST_COLD_FACTOR = 1 * MS, 5
# A pool's wait for a CPU rules cold caches out once it is both this long and this much of the cost.
POOL_WAIT_NS, POOL_WAIT_SHARE = 500 * US, 0.2
# A call whose closing sync takes under this many floors has waited for the device itself.
NO_WAIT_FLOORS = 2
# A card's clock has fallen if it is under this share of its highest reading. Boost clocks wander by less.
FALLEN_CLOCK_SHARE = 0.9
# Untimed neighbours count from this effect. It is below the threshold of a verdict, since it is a hidden cost.
NEIGHBOR_SHARE = 0.03

# Page faults

# Fewer than these in a call are Python's own. They are worth a mention in a first call from a few more.
LEAST_FAULTS, MENTIONED_FAULTS = 8, 10
# So many in every call are of small, recycled pages, which cost what the calibration found.
MANY_FAULTS = 2000
# The most that one fault can cost: clearing a huge page, under a hypervisor.
HUGE_PAGE_NS = 500 * US
# Time in the kernel is counted in scheduler ticks, so it is believed only where it spans several.
SEVERAL_TICKS_NS = 20 * MS
# A quota also keeps a thread in the run queue. Preemption is named only for waits this far beyond the quota's.
BEYOND_QUOTA_FACTOR = 2

# Copies

# What a copy costs whatever its size, generously, so that a small one is never called slow.
COPY_LATENCY_NS = 40 * US
# A copy is slow against its pinned and contiguous twin, or against an estimate from the ceiling, which is rougher.
SLOW_COPY_FACTOR, SLOW_COPY_ESTIMATE_FACTOR = 1.5, 2
SLOW_COPY_NS = 20 * US

# The device's queue

# A wait for queued work counts from here. Less is within the scatter of a launch and a sync.
QUEUED_NS = 10 * US
# Without a closing sync, the clock has missed the work if that takes this much longer than the clock saw.
UNSEEN_FACTOR = 1.5
# A call launches nothing if its device time is within this of the floor, give or take the clock's resolution.
EMPTY_FACTOR = 1.25
# It is launch-bound if issuing takes this much longer than the work, most of the wall time, and more than one launch.
LAUNCH_FACTOR, LAUNCH_SHARE, LAUNCH_NS = 2, 0.6, 20 * US
# A host that takes longer than this for each launch is doing something else.
MOST_PER_LAUNCH_NS = 150 * US

# Files

# A call counts as reading or writing from so many bytes more than usual, if they move at least this fast.
LEAST_FILE_BYTES, LEAST_FILE_GBPS = 2**18, 0.02
# Ordinary calls are watched for their stack if they sleep this long. A shorter sleep is over before a look.
LEAST_SLEEP_NS = 1 * MS

# The account

# The profiler inflates about this much of each stretch of host time between two of its events.
TOLL_NS = 10 * US
# So much of that is real: as a rule, and at least. A tiny operator on the CPU reads seven times its true time.
USUAL_REAL_SHARE, LEAST_REAL_SHARE = 0.4, 0.08
# Kernels differ by this much between two processes, so a call that waits for them is fitted no closer.
FIT_SLACK_SHARE = 0.02
# The device's own pause between two launches that follow each other at once.
KERNEL_PAUSE_NS = 1 * US
# With so many launches in the queue, the next one waits. That shows as a launch this much longer than most.
QUEUE_LAUNCHES, BLOCKED_LAUNCH_FACTOR = 1024, 3
# A stall has come back in the trace if it costs this share of its time there.
RECURS_SHARE = 0.3

# Differences

# A finding needs more than a verdict does: the interval's nearer end must be this share of the threshold from 1.
# Its time must also be more than the harness varies by.
CLEAR_SHARE, LEAST_DIFFERENCE_NS = 0.4, 200
# Or the quicker calls of one side exceed the slower calls of the other by this, with one, two or more processes.
APART_FACTORS = (1.5, 1.25, 1.1)
# Pairing rounds takes time, and with more pairs than this the intervals are wide anyway.
MOST_PAIRED = 300
# Two shapes are worth a look if the smaller takes this much longer, or the larger does and is near it in size.
OUT_OF_STEP_FACTOR, NEAR_SIZE_FACTOR = 1.3, 1.25
# An operator runs more often on one side from this factor on. Launches do with twice as many, and so many more.
MORE_CALLS_FACTOR, MORE_LAUNCHES = 1.2, 10
# An operator that one line calls this often is in a loop, where a single further round is told by its count.
LOOP_CALLS = 5
# A difference shows so many rows, none under this share of the largest.
MOST_PARTS, LEAST_PART_SHARE = 12, 0.005
# A finding names the second largest row too, from this share of the largest.
SECOND_ROW_SHARE = 0.2
# A point lacks its partner's stalls if its own cost under this share of them.
LACKS_SHARE = 0.25
# A busy machine is not why a point is slower, if the point takes this much longer even where it has its CPU.
# Sharing a CPU also cools the caches, which this leaves room for.
STRETCHED_FACTOR = 1.3
# Nor are its stalls a point's own unless they outnumber its partner's by this many standard deviations.
LUCK_DEVIATIONS = 3
# A first call is a point's own from this factor on its partner's, beyond what cool caches can cost.
OWN_FIRST_FACTOR = 2
# A difference with no name leads only if it is this much larger than any that has one.
UNNAMED_WEIGHT = 0.2

# A watched program
# A stage's spike is at least this much of a typical step. A kind of them is told from this much, and this time, each.
STEP_SPIKE_SHARE, STEP_STALL_SHARE, STEP_STALL_NS = 0.1, 0.2, 20 * MS
# Data, or anything else about every step, is a finding from this part of the time. A slow rank is from this.
DATA_SHARE, STRAGGLER_SHARE = 0.1, 0.03
# Memory is left this share of the run to settle. It then needs so many readings, this much growth, and this share of
# that from each quarter to the next.
SETTLING_SHARE, MEMORY_READINGS, GROWTH_BYTES, GROWING_SHARE = 0.2, 8, 32 * 2**20, 0.15

# Control experiments

# The backlog by which a call that waits for the device must get longer.
CONTROL_BACKLOG_NS = 5 * MS
# A control confirms a cause by removing the first share of the excess, and rules it out under the second.
CONFIRMED_SHARE, RULED_OUT_SHARE = 0.5, 0.25
# Other spikes could hide the effect if the rerun's are this much beyond those of the cause.
DROWNED_FACTOR = 1.5
# A change of level is measured between this share of the calls at each end.
CONTROL_END_SHARE = 0.1

# Comparisons

# The least difference that counts, unless the user names another. It is released.
THRESHOLD = 0.05
ALPHA = 0.05
# With fewer, the processes' spread is itself a guess.
VERDICT_PROCESSES = 3
# `precision` trusts no spread from fewer processes.
PRECISION_PROCESSES = 5
# More processes than this are no practical advice.
MOST_ADVISED_PROCESSES = 200
WIDEST_ADVISED_PRECISION = 0.5
# An interval whose ends are this far apart says less than the processes' own values do.
DISAGREE_FACTOR = 3
# Rounds stand in for processes in `measure`, from so many on.
VERDICT_ROUNDS = 5
# The processes of one run share a moment and a parent, so two runs differ by more than their processes do.
# These are standard deviations of a run's log time, for time on the host and time on the device.
HOST_NOISE = 0.05
# On an H200, runs differed by up to half of this beyond what their processes' spread explains.
DEVICE_NOISE = 0.005
# From so many runs of one machine on, their own spread takes the place of those two. Two can agree by luck.
POOLED_RUNS = 3
# The least that a traced time is taken to differ by between processes. The benchmarks' kernels differ by less.
TRACE_NOISE = 0.01
# A wall time stands for the device's own if the host has less than this share of it.
HOSTLESS_SHARE = 0.1
# Allowed for what an axis's effect differs by between two runs on one machine. It is assumed, not measured.
EFFECT_NOISE = 0.01
# A copy of this size is long beside the cost of a call.
LARGE_COPY_BYTES = 2**20
# A card or link is judged by the points that get this near to the share of its ceiling that the best one has.
LOADING_SHARE = 0.8
# A line needs this many sizes, and is poor if it misses one of them by this much.
FIT_SIZES, FIT_MISS_SHARE = 4, 0.25
# This much of the change in the host's own speed counts as a standard deviation of the ratio.
PACE_WEIGHT = 0.8
# A host's slow spell outlasts several processes, so its part of their variance does not average out. Where the
# change of pace is known that shows most of it, and this share remains.
LASTING_VARIANCE_SHARE = 0.25
# Rounds are paired on a clock with a tick up to this. A coarser one needs all of a process's calls for an estimate.
PAIRED_TICK_NS = 100
# Wall and device time conflict beyond this factor, and this much for a launch and a sync.
CONFLICT_FACTOR, CONFLICT_NS = 1.05, 30 * US
# Two hosts' speeds are named as a difference from this factor on.
OTHER_PACE_FACTOR = 1.15
