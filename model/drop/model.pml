/* DropRowRange, which lists the source and then the target, and deletes each row that it finds by an ordinary write.

   One row goes from rung 3 to rung 7, and may be rolled back until rung 5. Other proxies make WRITES writes, each of which
   creates or deletes it. The drop takes a view before each listing, and may then stall for any time, as a listing holds
   up no acknowledgement. Its proxy may have lost its lease.

   It checks that the drop finds the row, unless the row was absent at some moment of the drop.

   Left out: the delete itself, syncs that overlap, and writes of unknown outcome, which protocol.pml has. A member's
   view is taken to be within one rung of the others', or cautious, which that model shows. */

#ifndef WRITES
#define WRITES 2
#endif

#define STRICT 3
#define SWITCHED 4
#define HANDOVER 5
#define STOPPED 6
#define FINISHED 7

byte rung = STRICT; /* the highest that any member has; the others may be one below */
byte intents, settled;
bool source, target, exists, sealed;
bool dropping, wasAbsent;

#define atHome (rung == FINISHED || (sealed && intents == 0))

inline choose(table) {
	if :: table = true :: table = false fi;
	exists = table;
	wasAbsent = wasAbsent || (dropping && !exists)
}

proctype writer() {
	if
	:: atomic { !sealed && rung < FINISHED -> intents++ }; atomic { choose(source); settled++ }
	:: rung >= STOPPED -> sealed = true; atomic { atHome -> choose(target) }
	fi
}

proctype syncer() {
	do
	:: atomic { settled > 0 -> target = source; intents = intents - settled; settled = 0 }
	od
}

proctype driver() {
	do
	:: atomic { rung < STOPPED || (rung == STOPPED && intents == 0) -> rung++ }
	:: atomic { rung == SWITCHED -> rung-- }
	od
}

/* A proxy without its lease may have any older view. It is cautious up to rung 5, and finish waits for it. */
inline look() {
	if
	:: view = rung; cautious = false
	:: rung > STRICT -> view = rung - 1; cautious = false
	:: rung < FINISHED -> view = STRICT; cautious = true
	fi
}

proctype drop() {
	byte view;
	bool cautious, found;
	atomic { dropping = true; wasAbsent = !exists };
	atomic { look() }; /* first view */
	found = found || (view < STOPPED && source); /* first listing */
	atomic { look() }; /* second view */
	found = found || ((view >= HANDOVER || cautious) && (target || intents > 0)); /* second listing */
	assert(found || wasAbsent)
}

init {
	byte n;
	atomic {
		choose(source);
		target = source;
		do :: n < WRITES -> n++; run writer() :: else -> break od;
		run syncer();
		run driver();
		run drop()
	}
}
