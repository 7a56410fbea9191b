/* A finished table whose rule is relaxed and which gains a family, or which a successor takes over (RETIRE).
 *
 * Translators read the revision when they like, lose their lease when they like, and may be frozen at any step.
 * Time is not counted: "waited" stands for a lease and the settling time. By then each translator has read the
 * revision or lost its lease, and each write that was begun under a lease on an earlier one has landed.
 */
#ifndef N
#define N 2
#endif
#ifndef RETIRE
#define RETIRE 0
#endif

#define PREPARE 0
#define HOLD 1
#define SWITCH 2
#define ANNOUNCED 1 /* with RETIRE */
#define RETIRED 2

byte revision = PREPARE;
byte view[N];
bool leased[N];
bool writing[N];  /* a write is on its way */
byte under[N];    /* the revision that it began under */
bool timely[N];  /* it began under a lease, so it lands within the wait */
bool removes[N];  /* it leaves out what the old rule collects */

bool stale = true; /* a cell that had expired before the command began */
bool fresh = true; /* a cell that expires under the old rule meanwhile, and that the new one keeps */
bool shown;        /* a translator has returned fresh under the new rule */
bool born;         /* the new family has been written to */
bool wide;         /* Bigtable's own rule keeps fresh */
bool late = true;  /* the change before has a call to Bigtable on its way, which narrows that rule */
bool followed;     /* the successor counts on there being no other writer */

#define caughtUp(t) ((view[t] == revision || !leased[t]) && !(writing[t] && timely[t] && under[t] != revision))
#define waited (caughtUp(0) && caughtUp(N - 1))

active [N] proctype translator() {
	do
	:: d_step { view[_pid] = revision; leased[_pid] = true }
	:: d_step { leased[_pid] -> leased[_pid] = false }
#if RETIRE
	/* One that has never heard of the successor and cannot read the marker is outside the guarantee. */
	:: d_step { !writing[_pid] && view[_pid] != RETIRED && (leased[_pid]) ->
		writing[_pid] = true; under[_pid] = view[_pid]; timely[_pid] = leased[_pid] }
	:: d_step { writing[_pid] -> assert(!followed); writing[_pid] = false }
#else
	:: d_step { !writing[_pid] ->
		writing[_pid] = true; under[_pid] = view[_pid]; timely[_pid] = leased[_pid];
		removes[_pid] = leased[_pid] && view[_pid] == PREPARE }
	:: d_step { writing[_pid] ->
		assert(!(removes[_pid] && shown));
		assert(!(timely[_pid] && under[_pid] == PREPARE && born)); /* a delete would leave that family behind */
		if :: removes[_pid] -> fresh = false; stale = false :: else fi;
		writing[_pid] = false }
	:: d_step { view[_pid] == SWITCH -> assert(!stale); shown = fresh }
	:: d_step { view[_pid] >= SWITCH -> born = true }
#endif
	od
}

active proctype command() {
#if RETIRE
	revision = ANNOUNCED;
	revision = RETIRED;
	waited -> followed = true
#else
	wide = true;
	stale = false; /* the purge */
	revision = HOLD;
	waited && !late -> wide = true;
	revision = SWITCH
#endif
}

active proctype bigtable() {
	do
	:: d_step { late -> late = false; wide = false }
	:: d_step { !wide && fresh && !RETIRE -> assert(!shown); fresh = false }
	od
}
