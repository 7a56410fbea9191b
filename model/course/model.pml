/*
 * Amending and aborting: one tenant, one proxy that comes and goes, a driver that takes the tenant up to verify,
 * and an operator who stops the migration and clears its target. It checks that
 *
 *   - no request to the target lands after the target that it was meant for has been cleared;
 *   - no write goes to the source unnoticed, as at pending, once the tenant is at verify;
 *   - the control table is not removed under a proxy that serves.
 *
 * The rows are protocol.pml's affair. Time is an order of events: a wait ends when what it waits out has happened.
 */

#ifndef STOPS
#define STOPS 1     /* amendments and aborts in all */
#endif
#ifndef ENTRIES
#define ENTRIES 8   /* past this, only the operator appends */
#endif
#define PENDING 0
#define REPLICATE 1
#define VERIFY 2

/* The log. The definition is one of two, and the proxy's file has the first. */
byte seq = 1, rung = REPLICATE, replicateSeq = 1, stopSeq
bit definition
bool stopped, dismantling, removed

/* The entry for whose sake the target was last cleared. */
byte clearedSeq

/* The proxy's row in the control table. */
bool listed
byte heard, ack

/* The proxy. It serves until max_stale, and needs no lease for that. */
bool serving, lapsed
byte viewSeq, viewRung
bool outdated
/* Its request to the target: the view that sent it, and whether it was on its way when a wait began. */
byte flight
bool awaited

inline look() { seen = seq; seenRung = rung; seenOutdated = (definition != 0); seenDismantling = dismantling }
inline forget() { seen = 0; seenRung = 0; seenOutdated = false; seenDismantling = false }

#define mayJoin (!seenDismantling && !(seenOutdated && seenRung >= VERIFY))

active proctype proxy() {
	byte seen, seenRung
	bool seenOutdated, seenDismantling, joined

	do
	:: atomic { !joined && !removed && !listed -> look() }
		if
		:: atomic { mayJoin && !removed -> listed = true; heard = seen; ack = (seenOutdated -> 0 : seen); forget() }
			goto poll
		:: atomic { !mayJoin || removed -> forget() }
		fi
	:: atomic { joined && !removed -> listed = true }
poll:
		if
		:: atomic { !removed && listed -> look() }
		:: atomic { removed || !listed -> goto next }
		fi
		atomic {
			if
			:: (!joined || lapsed) && seenOutdated && seenRung == REPLICATE -> /* announce */
				if
				:: seq == seen && seq < ENTRIES -> seq++; look()
				:: seq != seen -> look()
				fi
			:: else
			fi
		}
		atomic {
			if
			:: !listed || (!joined && !mayJoin) || (joined && !serving && seenDismantling) -> listed = listed && joined
			:: else ->
				joined = true; serving = true; lapsed = false
				viewSeq = seen; viewRung = seenRung; outdated = seenOutdated
			fi
			forget()
		}
next:		skip
	:: atomic { joined && listed && !removed ->
			heard = viewSeq
			ack = (!outdated && flight == 0 -> viewSeq : ack) }
	:: atomic { joined && flight == 0 -> /* it leaves */
			joined = false; serving = false; listed = false; lapsed = false
			heard = 0; ack = 0; viewSeq = 0; viewRung = 0; outdated = false }
	od
}

active proctype clock() {
	do
	:: atomic { serving && !lapsed -> lapsed = true }
	:: atomic { serving && lapsed -> serving = false }                  /* max_stale */
	:: atomic { listed && !serving && flight == 0 -> listed = false }   /* and the settling time */
	od
}

active proctype application() {
	do
	:: atomic { serving && flight == 0 && !outdated && viewRung >= REPLICATE -> flight = viewSeq }
	:: atomic { flight != 0 -> assert(flight > clearedSeq); flight = 0; awaited = false }
	:: atomic { serving && (outdated || viewRung == PENDING) && viewRung < VERIFY -> assert(rung < VERIFY) }
	od
}

/* It has whichever file is current. */
active proctype driver() {
	byte seen
	bool open

	do
	:: atomic { seq < ENTRIES && !stopped && rung == PENDING -> seq++; rung = REPLICATE; replicateSeq = seq }
	:: atomic { seq < ENTRIES && rung == VERIFY -> seq++; rung = REPLICATE }
	:: atomic { seq < ENTRIES && rung == REPLICATE -> seen = seq }
		open = !listed || ack >= replicateSeq
		atomic {
			if
			:: open && seq == seen -> seq++; rung = VERIFY
			:: else
			fi
			open = false; seen = 0
		}
	od
}

/* A command that is killed and run again repeats a step, which changes nothing here. */
active proctype operator() {
	byte stops
	bool aborts

	do
	:: atomic { stops < STOPS && rung <= REPLICATE ->
			stops++; seq++; stopSeq = seq; stopped = true; rung = PENDING
			if
			:: definition = 1 - definition; aborts = false
			:: aborts = true
			fi }
		!listed || heard >= stopSeq
		awaited = flight != 0
		!awaited
		atomic { clearedSeq = stopSeq; seq++ }
		if
		:: atomic { seq++; stopped = false }  /* the amendment ends, or the migration is begun again */
		:: atomic { !aborts -> seq++; stopped = false; rung = REPLICATE; replicateSeq = seq }
		:: aborts && !listed ->
			atomic { seq++; dismantling = true }
			!listed /* again */
			removed = true
			assert(!serving)
			break
		fi
	od
}
