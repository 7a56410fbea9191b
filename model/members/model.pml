/* One member and those who wait for it, with a clock: leaving, pruning, and a change of timings.
 *
 * The log has one move, and the two entries of a change from the timings FROM to the others. A driver that
 * has appended the move waits for it in both ways. What it concludes must stay true:
 *
 *   waited     no write can land that was begun under a lease without the move
 *   strictly   no write can land that was begun without the move
 *
 * If the log is lost, no lease may hold once the rebuild has waited. Times are ticks left, or ticks since.
 * The write timeout includes the grace period. */

#ifndef FROM
#define FROM 0 /* 0 lengthens the timings, 1 shortens them */
#endif
#ifndef LOSS
#define LOSS 0
#endif
#define TO (1 - FROM)

#define LEASE(t)   (1 + 2 * (t))
#define TIMEOUT(t) (1 + 2 * (t))
#define STALE(t)   (2 + 3 * (t))
#define OLDEST     8

#define max(a, b) ((a) > (b) -> (a) : (b))
#define min(a, b) ((a) < (b) -> (a) : (b))
#define own(seq)   ((seq) == 0 -> FROM : ((seq) == 1 -> 0 : TO))
#define limit(seq) ((seq) == 0 -> FROM : ((seq) == 1 -> 1 : TO))
#define bound(seq) (former > 0 -> 1 : limit(seq))

/* The log, and what the target has recorded of it. */
byte seq, marker, former;
bool moved, lost;

/* The member's row. */
bool listed, acked, told, leaving, left;
byte silent, leavesIn, rowTerms, rowTimeout;

/* The member, and its view. */
bool registered, stopped, sawMove;
byte beatAge, promised, sawSeq, terms, leaseLeft, staleLeft;

/* How much longer a write may land: any, one begun without the move, and one begun so under a lease. */
byte flight, oldFlight, leasedFlight;

/* The driver, the pruner and the rebuild. */
bool waited, strictly, pruning, beatSince;
byte patience, rebuildIn;

#define silentFor(limit) (silent >= (limit) + TIMEOUT(rowTimeout))
#define departed (!listed || left || (leaving && leavesIn == 0))
#define quiet    (departed || silentFor(LEASE(rowTerms)))
#define gone     (departed || silentFor(STALE(rowTerms)))

inline down(x) { x = (x > 0 -> x - 1 : 0) }

inline publish() {
	listed = true; silent = 0; beatSince = pruning;
	acked = acked || (sawMove && oldFlight == 0);
	told = sawSeq > 0;
	rowTerms = limit(sawSeq);
	rowTimeout = (flight > TIMEOUT(rowTerms) -> 1 : rowTerms)
}

active proctype world() {
	do
	:: d_step { /* time passes */
		down(former); down(leavesIn); down(leaseLeft); down(staleLeft); down(patience); down(rebuildIn);
		down(flight); down(oldFlight); down(leasedFlight);
		silent = (listed -> min(silent + 1, OLDEST) : 0);
		beatAge = min(beatAge + 1, STALE(1))
	}

	/* The member. A heartbeat may land although its reply is lost. */
	:: d_step { !stopped && !lost -> publish(); registered = true; beatAge = 0; promised = rowTerms }
	:: d_step { !stopped && !lost -> publish(); promised = min(promised, rowTerms) }
	:: d_step { !stopped && !lost && registered ->
		sawSeq = seq; sawMove = moved;
		terms = min(own(seq), promised);
		leaseLeft = max(0, LEASE(terms) - beatAge);
		staleLeft = max(0, STALE(terms) - beatAge)
	}
	:: d_step { !stopped && staleLeft > 0 ->
		flight = max(flight, TIMEOUT(terms));
		oldFlight = (sawMove -> oldFlight : max(oldFlight, TIMEOUT(terms)));
		leasedFlight = (sawMove || leaseLeft == 0 -> leasedFlight : max(leasedFlight, TIMEOUT(terms)))
	}
	:: d_step { !stopped && !lost && registered ->
		publish(); stopped = true; left = flight == 0; leaving = !left; leavesIn = flight
	}

	/* The driver. One of an earlier release takes a member that is leaving for a silent one, as quiet allows. */
	:: d_step { !moved && !lost -> moved = true; patience = LEASE(bound(seq)) + TIMEOUT(bound(seq)) }
	:: d_step { moved && !lost && (acked || quiet || patience == 0) -> waited = true }
	:: d_step { moved && !lost && (acked || gone) -> strictly = true }

	/* The pruner reads the row, and deletes it at any later time. */
	:: d_step { !pruning && listed && gone -> pruning = true }
	:: d_step { pruning ->
		if
		:: !beatSince -> listed = false
		:: else
		fi;
		pruning = false; beatSince = false
	}

	/* Init, and the rebuild. */
	:: d_step { seq == 0 && !lost -> seq = 1 }
	:: d_step { LOSS && !lost -> marker = seq }
	:: d_step { seq == 1 && !lost && (marker == 1 || !LOSS) ->
		seq = 2;
		former = TIMEOUT(1) + (told || gone -> 0 : STALE(rowTerms) + TIMEOUT(rowTimeout) - silent)
	}
	:: d_step { LOSS && !lost -> lost = true; rebuildIn = LEASE(bound(marker)) }

	:: d_step {
		assert(!waited || leasedFlight == 0);
		assert(!strictly || oldFlight == 0);
		assert(!lost || rebuildIn > 0 || leaseLeft == 0)
	}
	od
}
