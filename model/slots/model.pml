/* Writes at home under version 2 of pack, which are conditional on packed columns and not on the row's token.

   One source row of two families goes from rung 5 to rung 6, through the close, to rung 7. Each of WRITERS makes one
   write. That reads any of the families and sets any, to a value that depends on what it read. A family holds 1, 2
   or nothing (0), so writes also delete, and bring back what was there before. Any request may be delayed for as
   long as its write is in flight, and a placeholder may land, or be collected, at any time at all.

   It checks that each write takes effect at the row's home, on the cells that a single table would hold, and that
   the home then holds what that table would.

   Left out: the rungs below 5, outages, reads and stuck rows, which protocol.pml has; other rows of the entity,
   which share nothing but the meta; and expiry, which the tests of package layout check. */

#ifndef WRITERS
#define WRITERS 2
#endif
#ifndef FIRST
#define FIRST HANDOVER
#endif

#define HANDOVER 0
#define STOPPED 1
#define CLOSED 2
#define FINISHED 3

#define D 1
#define E 2
#define has(set, family) (((set) & (family)) != 0)

byte phase, flights[4];
byte srcD, srcE, tgtD, tgtE, specD, specE;
byte placeholders; /* the families that have one */
byte intents, settled, token;
bool sealed, moved, syncing;

#define atHome (phase >= CLOSED || (sealed && intents == 0))
/* What a predicate can ask of a column: that it has no cell, or that its newest is the one that was seen. */
#define bare(family, now) (now == 0 && !has(placeholders, family))
#define same(family, now, seen) (now == seen && (seen != 0 || has(placeholders, family)))

#define appeared ((has(reads, D) && !bare(D, tgtD)) || (has(reads, E) && !bare(E, tgtE)))
#define unchanged ((!has(reads, D) || same(D, tgtD, seenD)) && (!has(reads, E) || same(E, tgtE, seenE)))
#define result ((seenD + seenE + 1) % 3)

inline look(d, e) {
	seenD = (has(reads, D) -> d : 0);
	seenE = (has(reads, E) -> e : 0)
}

inline store(d, e) {
	assert((!has(reads, D) || seenD == specD) && (!has(reads, E) || seenE == specE));
	d = (has(sets, D) -> result : d);
	e = (has(sets, E) -> result : e);
	specD = (has(sets, D) -> result : specD);
	specE = (has(sets, E) -> result : specE)
}

inline storeAtHome() {
	assert(atHome);
	store(tgtD, tgtE);
	placeholders = placeholders & ~(reads | sets);
	assert(tgtD == specD && tgtE == specE)
}

inline move() {
	sealed = true;
	moved = true;
	token++
}

proctype writer() {
	byte view, reads, sets, seenD, seenE, seenToken, absent;
	bool seenMoved;
	atomic {
		if :: view = phase :: phase > FIRST -> view = phase - 1 fi;
		flights[view]++;
		if :: reads = 0 :: reads = D :: reads = E :: reads = D | E fi;
		if :: sets = D :: sets = E :: sets = D | E fi
	}
	atomic {
		if
		:: view == HANDOVER && !sealed -> intents++; goto atSource
		:: else
		fi
	}
	/* The read. A write that meets an intent seals the row and tries again, as another writer here may. */
	atomic {
		if
		:: intents > 0 -> sealed = true; goto leave
		:: else
		fi;
		look(tgtD, tgtE);
		absent = reads & ((bare(D, tgtD) -> D : 0) | (bare(E, tgtE) -> E : 0));
		seenToken = token;
		seenMoved = moved
	}
	if
	:: view != FINISHED && !seenMoved -> goto first
	:: else
	fi;
	if
	:: absent == reads -> atomic { if :: !appeared -> storeAtHome() :: else fi; goto leave }
	:: else
	fi;
	placeholders = placeholders | absent;
	atomic { if :: unchanged -> storeAtHome() :: else fi; goto leave }
first:
	atomic {
		if
		:: view < CLOSED && intents == 0 && token == seenToken -> move(); storeAtHome()
		:: view >= CLOSED && intents == 0 -> move()
		:: else
		fi;
		goto leave
	}
atSource:
	atomic { look(srcD, srcE); store(srcD, srcE); settled++ }
leave:
	atomic {
		flights[view]--;
		view = 0; reads = 0; sets = 0; seenD = 0; seenE = 0; seenToken = 0; absent = 0; seenMoved = false
	}
}

/* Two syncs, one after the other. Each may be as late as it likes, until the driver has waited out the close. */
proctype syncer() {
	byte left = 2, seenToken, clears, d, e;
	do
	:: atomic { left > 0 && !atHome -> left--; syncing = true; seenToken = token; clears = settled };
		atomic { d = srcD; e = srcE };
		atomic {
			if
			:: token == seenToken ->
				tgtD = d; tgtE = e; token++; intents = intents - clears; settled = settled - clears;
				assert(!atHome || (tgtD == specD && tgtE == specE))
			:: else
			fi;
			syncing = false; seenToken = 0; clears = 0; d = 0; e = 0
		}
	od
}

#define acknowledged (phase == HANDOVER || flights[phase - 1] == 0)

init {
	byte n;
	atomic {
		if :: srcD = 0 :: srcD = 2 fi;
		phase = FIRST;
		tgtD = srcD; specD = srcD;
		run syncer();
		do :: n < WRITERS -> run writer(); n++ :: else -> break od
	}
	do
	:: atomic { phase == HANDOVER -> phase++ }
	:: atomic { phase == STOPPED && acknowledged && intents == 0 -> phase++ }
	:: atomic { phase == CLOSED && acknowledged && !syncing -> phase++ }
	:: atomic { phase == STOPPED -> sealed = true }
	:: atomic { moved || phase == FINISHED -> placeholders = placeholders ^ E }
	od
}
