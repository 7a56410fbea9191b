/* One row of a tenant that finishes before the others, under copy.
 *
 * It begins with every member at stop-write, and the row clean and unsealed. Members read the log when they like, and
 * may be frozen at any step. Time is not counted: "settled" stands for the wait that follows the acknowledgements. By
 * then each sync that began before them has landed or run out of time. A void (a failover, or a change of families)
 * may come at any time, and so may the loss of the log.
 */
#define N 2
#ifndef LOSSES
#define LOSSES 1
#endif

#define OPEN 0
#define CLOSED 1
#define COMMITTED 2
#define FINISHED 3

byte phase = OPEN;
byte close;        /* counts the closes, reopenings and rebuilds */
bool recorded;     /* the target's snapshot has the commit */
byte losses;
bool voided;

byte view[N];
byte viewClose[N];
bool marking[N];   /* a first part or a stray is in flight, which holds up the acknowledgement */
byte markedUnder[N];
bool syncing[N];   /* a sync has read the row's token and the source */

bool written;      /* the application has written the row since stop-write */
bool fresh;        /* the target has that write */
bool sealed;       /* it came with a new token, which dooms older syncs */
bool unfit;        /* the row is dirty, or a stray lies beside it, so that the last rung would lose a write */
bool late;         /* the mark of that, if it came after the audit began */

#define acked(m) (view[m] >= CLOSED && viewClose[m] == close && !(marking[m] && markedUnder[m] != close))
#define settled (!syncing[0] && !syncing[1])

active [N] proctype member() {
	do
	:: d_step { view[_pid] = phase; viewClose[_pid] = close }
	:: d_step { view[_pid] == OPEN && !sealed && !syncing[_pid] -> syncing[_pid] = true }
	:: d_step { syncing[_pid] -> syncing[_pid] = false; fresh = fresh && sealed; assert(fresh == written) }
	:: d_step { syncing[_pid] -> syncing[_pid] = false }
	:: d_step { view[_pid] == OPEN && !marking[_pid] ->
		marking[_pid] = true; markedUnder[_pid] = viewClose[_pid]; late = true }
	:: d_step { marking[_pid] -> marking[_pid] = false; unfit = true }
	:: d_step { view[_pid] < FINISHED && !unfit -> written = true; fresh = true; sealed = true }
	:: d_step { view[_pid] == FINISHED -> assert(!unfit); written = true; fresh = true }
	od
}

/* The command may be killed and run again at any step, so each begins by reading the log. */
active proctype command() {
	byte seen;
	do
	:: d_step { phase == OPEN && close < 5 && !marking[0] && !marking[1] -> late = false; unfit = false; seen = close };
		d_step { if :: phase == OPEN && close == seen -> phase = CLOSED; close++ :: else fi }
	:: d_step { phase == CLOSED && acked(0) && acked(1) -> seen = close };
		if
		:: late -> d_step { if :: phase == CLOSED && close == seen -> phase = OPEN; close++ :: else fi }
		:: else ->
			settled;
			d_step { if :: phase == CLOSED && close == seen -> phase = COMMITTED :: else fi }
		fi
	:: d_step { phase == COMMITTED -> seen = close; recorded = true };
		d_step { if :: phase == COMMITTED && close == seen -> phase = FINISHED :: else fi }
	od
}

active proctype upsets() {
	do
	:: d_step { !voided && phase == CLOSED -> voided = true; phase = OPEN; close++ }
	:: d_step { losses < LOSSES -> losses++; close++; phase = (recorded -> FINISHED : OPEN) }
	od
}
