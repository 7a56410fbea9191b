/*
 * One row of one tenant, on its way from the source table to the target.
 * README.md explains the abstractions; check.sh sets the bounds below.
 *
 * There are no clocks. A request is a step that may be taken arbitrarily late
 * or never, and "deadline + grace has passed" is the step that discards it.
 */

#ifndef FIRST
#define FIRST   0   /* the lowest rung, and the one to start from */
#define LAST    7   /* the highest rung */
#define WRITES  2   /* at most 3; write w goes through proxy w % 2 */
#define COLUMNS 1   /* 1 or 2, of one bit each; 2 brings partial syncs */
#define OUTAGES 0   /* who can lose the control table: 0 nobody, 1 proxy 0, 2 both */
#define READS   1   /* 0 leaves the reader out */
#define UNKNOWN 1   /* 0 does not tell a late write from a slow one; both still happen */
#endif

/* Each of these is off unless it is defined. */
#ifndef PARTS
#define PARTS   0   /* a sync may write its row in parts */
#endif
#ifndef STUCK
#define STUCK   0   /* a write may move a row that no sync can */
#endif
#ifndef LOSS
#define LOSS    0   /* the log may be lost, once; needs OUTAGES 2 */
#endif
#ifndef CLAIMS
#define CLAIMS  0   /* an intent brings a row claim */
#endif
#ifndef RETRY
#define RETRY   0   /* an intent may be tried again while its first attempt can still land */
#endif
#ifndef BLIND
#define BLIND   0   /* a write at rung 1 may be replayed blind */
#endif
#ifndef BULK
#define BULK    0   /* a write may seal, look for intents and write, in three requests */
#endif
#ifndef EARLIER
#define EARLIER 0   /* proxy 0 starts as an earlier release, which knows neither claims nor bulk seals */
#endif

/* Sets are bit masks: of columns, and of requests (an intent has its write's bit). */
#define ROW    ((1 << COLUMNS) - 1)
#define DEMAND 8
#define BATCH  16
#define part(i) (32 << (i))   /* the first part of proxy i's sync */
#define HALF   128            /* the intent that such a part places */
#define of(i)  (i -> 2 | part(1) : 5 | part(0))   /* the requests of proxy i */
#define p      (_pid % 2)     /* the proxy that a Member, Sync or Write belongs to */

/* ---- The tables ---- */

byte src, tgt = (FIRST == 2 || FIRST == 3);    /* a search that skips the backfill starts with a difference */
byte intents, journal;
bool sealed;
bool claimed;           /* the claim cell holds the claim of "claimant" */
bool recorded;          /* the target knows that the tenant has reached rung 5 */
bool marked;            /* a sync has left a mark since the audit began */
#define atHome (sealed && !intents)

/*
 * The truth is what one Bigtable table would hold. Every copy of the row is kept as
 * the set of columns in which it differs from the truth, which spares many states.
 */
#define truth 0
bool moved;             /* the row's home has moved; only checks read this */

/* ---- The log and its members ---- */

byte rung = FIRST;
bool fromZero;          /* the last entry took the tenant from rung 0 to rung 1 */
bool closed;            /* the log has the close entry */
bool audited;           /* finish has found the row clean */
bool unmarked;          /* and, after the close, has found no mark */
bool lost, rebuilt;     /* the log is gone or out of date; it has been started afresh */
bool proven = (FIRST >= 4);
bool upgraded = !EARLIER;   /* the log says that no earlier release is left */

#define CAUTIOUS 8      /* views that are not rungs */
#define STALE    9
byte view[2] = FIRST;
bool leased[2] = true;
bool behind[2];         /* there are entries that it has not seen */
bool sawClose[2];
bool newRollback;       /* there is a rollback that the reader's proxy has not seen */

byte busy;              /* requests that can still take effect */
byte stray;             /* intents that were given up for the journal and can still land */
byte unknown;           /* writes whose proxy has timed out or crashed */
byte old;               /* begun under an earlier entry */
byte unleased;          /* begun without a valid lease */
byte touched[2];        /* per column, the writes that changed it */
#define inFlight (busy | stray)

/* ---- Work in progress ---- */

mtype = {
	Idle, Over,
	TryIntent, Journal, Intent, IntentUnlessSealed, Source, Seal, Target,   /* a write */
	Sealed, Clean,                                                          /* a write in bulk */
	Replay,                                                                 /* a claim's holder */
	Mending,                                                                /* a write to a stuck row */
	HasMeta, HasSource, FirstPart, LastPart,                                /* a sync */
	Sweeping, HasTarget, Demanded,                                          /* the sweep */
	AtFour, AtFive, IfClean, IfHome, Wrong, NotHome                         /* a read */
};

typedef SyncState { mtype at = Idle; byte cols, clears, value; bool wasClean, earlier };
SyncState sync[3];      /* one for each proxy, and one for a write to a stuck row */
byte mender;            /* that write */
#define mend sync[2]
byte claimant;          /* the write that placed the last claim; no earlier one can succeed */
SyncState holder;       /* and its replay, or its sync without a read of the token */
bool blind;             /* a blind replay can still land */
mtype sweep = Idle, read = Idle;
byte swept;             /* the side that the sweep read first */
bool early;             /* the read began before the home moved */

inline endClaim() {
	claimed = false; claimant = 0; holder.at = Idle; holder.cols = 0; holder.clears = 0; holder.value = 0
}

/* Forget what can no longer matter, so that equivalent states are one state. */
inline tidy() {
	if :: claimant && !claimed && !(stray & claimant) -> endClaim() :: else fi;
	old = old & inFlight; unleased = unleased & inFlight; unknown = unknown & busy;
	touched[0] = touched[0] & (intents | journal | stray);
	touched[1] = touched[1] & (intents | journal | stray)
}
inline done(id)     { busy = busy & ~id; tidy() }
inline endSync(i) {
	sync[i].at = Idle; sync[i].cols = 0; sync[i].clears = 0; sync[i].value = 0; sync[i].wasClean = false;
	sync[i].earlier = false;
	if :: PARTS && i < 2 -> done(part(i)) :: else fi
}
inline endMend()    { endSync(2); mender = 0 }
inline begin(id) {
	busy = busy | id; old = old | (behind[p] -> id : 0); unleased = unleased | (leased[p] -> 0 : id)
}
inline endSweep()   { sweep = Idle; swept = 0 }
inline endRead()    { read = Idle; early = false }
inline noteHome()   { moved = moved || atHome }
inline someCols(into) { if :: into = ROW :: COLUMNS == 2 -> into = 1 :: COLUMNS == 2 -> into = 2 fi }

/* Tokens are never reused, so a new one dooms every sync that has read the meta. */
inline newToken() { endSync(0); endSync(1); endMend() }

/* ---- Proxies ---- */

/* A crash is these steps too: writes become unknown, then silence, or a poll by the next process. */
active [2] proctype Member() {
	do
	:: d_step { (behind[p] || !leased[p]) && !lost ->       /* poll */
		view[p] = rung; sawClose[p] = closed; behind[p] = false; leased[p] = true;
		if :: p == 1 && newRollback && (read == AtFour || read == AtFive || read == Wrong) -> endRead() :: else fi;
		newRollback = newRollback && p != 1 }
	:: d_step { leased[p] && p < OUTAGES ->                 /* the lease runs out */
		leased[p] = false;
		view[p] = (1 <= view[p] && view[p] <= 5 -> CAUTIOUS : view[p]) }
	:: d_step { !leased[p] && view[p] != STALE ->           /* max_stale runs out */
		view[p] = STALE; behind[p] = true }
	od
}

/* A sync may start at any time, for a write, the sweep, the journal or an expired intent. */
active [2] proctype Sync() {
#define my        sync[p]
#define maySync   (view[p] != 0 && view[p] != STALE && !sawClose[p])
#define demands   (DEMAND | HALF)
#define replaced  (my.earlier && upgraded)
#define spared    (my.wasClean && sealed && !my.earlier)   /* a first part leaves such a row alone */
#define settled   ((intents | journal) & ~busy)
#define clearable (my.cols == ROW -> settled : settled & of(p) & ~touched[2 - my.cols])
	do
	:: atomic { my.at == Idle && maySync && !atHome ->      /* read the meta */
		my.at = HasMeta; my.wasClean = PARTS && !intents;
		my.earlier = p == 0 && !upgraded;
		if :: intents & demands -> my.cols = ROW; my.clears = intents & demands :: else -> someCols(my.cols) fi;
		/* Any of these may be its own or have expired. */
		if :: clearable & 1 -> my.clears = my.clears | 1 :: skip fi;
		if :: clearable & 2 -> my.clears = my.clears | 2 :: skip fi;
		if :: clearable & 4 -> my.clears = my.clears | 4 :: skip fi }
	:: d_step { my.at == HasMeta -> my.at = HasSource; my.value = src & my.cols }
	:: d_step { PARTS && my.at == HasSource && view[p] != STALE && !(sawClose[p]) && !replaced ->
		my.at = FirstPart; begin(part(p));
		marked = marked || (my.wasClean && view[p] == 6) }
	:: d_step { my.at == FirstPart && !spared ->            /* the token is unchanged; the rest is wrong */
		intents = intents | HALF; tgt = (tgt & ~my.cols) | (~my.value & my.cols);
		claimed = claimed && my.earlier;
		my.at = LastPart; my.clears = my.clears | HALF; my.wasClean = false;
		endSync(1 - p); endMend(); done(part(p)) }
	:: atomic { my.at == HasSource || my.at == LastPart ->  /* the token is unchanged */
		tgt = (tgt & ~my.cols) | my.value;
		intents = intents & ~my.clears; journal = journal & ~my.clears;
		claimed = my.earlier && claimed;                    /* it erases the claim */
		/* It may be the sweep's own, unless it is in parts and so may be older than the sweep. */
		if :: sweep == Sweeping && my.cols == ROW && my.at == HasSource -> proven = true; endSweep() :: skip fi;
		endSync(p); newToken(); noteHome(); tidy() }
	:: d_step { my.at != Idle -> endSync(p) }               /* deadline + grace */
	od
}

/*
 * A write flips columns, so that losing it, repeating it or misplacing it always shows.
 * The table that takes it changes with the truth, so it is every other copy that flips.
 */
inline outdate(i) { sync[i].value = sync[i].value ^ (sync[i].at == HasMeta -> 0 : cols & sync[i].cols) }
/* A replay holds what a read of the source would give at this instant. A sync under pack takes the whole row. */
inline tellHolder() {
	holder.value = holder.value ^ (holder.at == Replay || holder.at == HasSource -> cols & holder.cols : 0);
	if
	:: claimant == me -> holder.at = Replay; holder.cols = cols
	:: claimant == me -> holder.at = HasMeta; holder.cols = cols
	:: claimant == me && cols != ROW -> holder.at = HasMeta; holder.cols = ROW
	:: else
	fi
}
inline apply(home, other) {
	assert(home);                                           /* invariant 1 */
	someCols(cols); other = other ^ cols;
	outdate(0); outdate(1); outdate(2); tellHolder();
	swept = swept ^ (sweep == HasSource || sweep == HasTarget -> cols : 0);
	touched[0] = touched[0] | (COLUMNS == 2 && cols & 1 -> me : 0);
	touched[1] = touched[1] | (COLUMNS == 2 && cols & 2 -> me : 0);
	cols = 0; at = Over; done(me)
}
inline next(step) { if :: unknown & me -> at = Over; done(me) :: else -> at = step fi }

/* Proxy 0 stands for a member that has yet to read the upgrade. */
#define mayClaim (CLAIMS && (!EARLIER || (upgraded && p == 1)))
inline claim() { if :: mayClaim -> endClaim(); claimed = true; claimant = me; holder.clears = me :: else fi }

active [WRITES] proctype Write() {
	byte me = 1 << (_pid - 4), cols;
	mtype at = Idle;
	do
	:: d_step { at == Idle && view[p] != STALE ->           /* the routing table */
		begin(me);
		blind = blind || (BLIND && view[p] == 1);
		if
		:: view[p] <= 1                        -> at = Source
		:: view[p] == 2                        -> at = TryIntent
		:: view[p] == 3 || view[p] == 4        -> at = Intent
		:: view[p] == 5 || view[p] == CAUTIOUS -> at = IntentUnlessSealed
		:: view[p] == 6                        -> at = Seal
		:: view[p] == 7                        -> at = Target
		fi }
	:: d_step { at == TryIntent || at == Intent || (at == IntentUnlessSealed && !sealed) ->
		intents = intents | me; claim(); next(Source) }
	:: d_step { RETRY && at == Intent && !(stray & me) -> stray = stray | me }
	:: d_step { at == TryIntent -> stray = stray | me; next(Journal) }
	:: d_step { at == Journal -> journal = journal | me; next(Source) }
	:: d_step { stray & me ->                               /* it brings a claim that nobody holds */
		claimed = false; intents = intents | me; stray = stray & ~me; tidy() }
	:: d_step { stray & me -> stray = stray & ~me; tidy() }
	:: atomic { at == Source -> apply(!moved, tgt) }
	:: d_step { at == IntentUnlessSealed && sealed -> next(Seal) }
	:: d_step { at == Seal && intents -> sealed = true; next(Seal) }
	:: atomic { at == Seal && !intents ->
		sealed = true; noteHome();
		if
		:: newToken(); apply(moved, src)                    /* a plain write */
		:: newToken(); next(Target)                         /* a conditional write or an increment */
		fi }
	:: d_step { BULK && upgraded && at == Seal -> sealed = true; noteHome(); next(Sealed) }
	:: d_step { at == Sealed -> next((intents -> Seal : Clean)) }
	:: atomic { at == Clean -> newToken(); apply(moved, src) }
	:: d_step { STUCK && at == Seal && sealed && intents && !(intents & busy) && !mender ->
		at = Mending; mender = me; mend.at = HasMeta; mend.cols = ROW; mend.clears = intents }
	:: d_step { at == Mending && mender == me && mend.at == HasMeta -> mend.at = HasSource; mend.value = src }
	:: atomic { at == Mending && mender == me && mend.at == HasSource ->    /* the token is unchanged */
		tgt = mend.value; intents = intents & ~mend.clears; claimed = false;
		noteHome(); newToken(); apply(moved, src) }
	:: d_step { at == Mending && mender != me -> next(Seal) }
	:: atomic { at == Target -> apply(moved, src);
		if :: rung == 7 -> sealed = false :: skip fi }      /* a row delete takes the meta cells */
	:: d_step { UNKNOWN && busy & me & ~unknown -> unknown = unknown | me }
	:: d_step { busy & me ->                                /* refused, or deadline + grace */
		if :: mender == me -> endMend() :: else fi;
		if :: claimant == me -> holder.at = Replay :: else fi;  /* of no columns */
		at = Over; done(me) }
	od
}

/* The code also gives way to an expired intent. That is for progress, so it is left out here. */
active [CLAIMS] proctype Holder() {
	do
	:: atomic { holder.at == HasMeta ->                     /* it may take other settled writes along */
		holder.at = HasSource; holder.value = src & holder.cols;
		if :: holder.cols == ROW -> holder.clears = holder.clears | (intents & ~busy & 7) :: skip fi }
	:: d_step { (holder.at == Replay || holder.at == HasSource) && claimed ->
		tgt = (tgt & ~holder.cols) | holder.value; intents = intents & ~holder.clears;
		endClaim(); newToken(); noteHome(); tidy() }
	:: d_step { holder.at != Idle -> endClaim() }           /* deadline + grace */
	od
}

/*
 * Reads change nothing and the proxies are alike, so there is one reader, on proxy 1.
 * An answer from the target must be the truth at that instant. One from the source is right if
 * the home had not moved when the read began, as the source keeps its last value from the move on.
 */
inline toSource() { read = (early -> Idle : Source); early = false }

active [READS] proctype Read() {
	do
	:: d_step { read == Idle && view[1] != STALE ->
		early = !moved;
		if
		:: view[1] <= 3                 -> toSource()
		:: view[1] == 4                 -> read = AtFour
		:: view[1] == 5                 -> read = AtFive
		:: view[1] == 6                 -> read = IfClean
		:: view[1] == 7                 -> read = Target
		:: view[1] == CAUTIOUS          -> read = IfHome
		fi }
	:: d_step { read == AtFour -> toSource() }              /* dirty, or the target failed */
	:: d_step { read == AtFour && !intents -> read = (tgt == truth -> Idle : Wrong); early = false }
	:: d_step { read == AtFive && !intents -> read = (tgt == truth -> Idle : Wrong); early = false }
	:: d_step { read == Wrong && leased[1] -> assert(read != Wrong) }   /* it passed validation */
	:: d_step { (read == AtFive || read == IfClean) && intents -> toSource() }
	:: d_step { (read == IfClean && !intents) || (read == IfHome && atHome) || read == Target ->
		assert(tgt == truth); endRead() }
	:: d_step { read == IfHome && !atHome -> read = NotHome }
	:: d_step { read == NotHome ->                          /* from rung 7 on, no seal means nothing */
		if :: sawClose[1] || view[1] == STALE -> endRead() :: else -> toSource() fi }
	:: d_step { read == Source -> assert(src == truth); read = Idle }
	od
}

/* ---- The driver ---- */

/* A wait outlasts a sync, but not the later parts of one, which have deadlines of their own. */
#define outlasted(i) (sync[i].at == Idle || sync[i].at == LastPart)
#define noReplays   (holder.at != Replay && !blind)
#define noSyncs     (outlasted(0) && outlasted(1) && holder.at != HasSource && noReplays)
/* Each has read the last entry or lost its lease. That is all that a step down waits for. */
#define heard(i)    (!behind[i] || !leased[i])
#define allRead     (heard(0) && heard(1))
/* All have acknowledged, or lease + write timeout + grace has passed. */
#define passed      (allRead && !(inFlight & old & ~unleased))
/* Each has acknowledged, or max_stale + write timeout + grace has passed. */
#define acked(i)    (!behind[i] && !(inFlight & old & of(i)))
#define silent(i)   (view[i] == STALE && !(inFlight & of(i)) && outlasted(i))
#define strictly    (passed && (acked(0) || silent(0)) && (acked(1) || silent(1)))

inline append(to) {
	fromZero = (rung == 0); rung = to;
	behind[0] = true; behind[1] = true; old = inFlight
}

#define mayStepUp (rung < LAST && rung <= 5 && (rung != 5 || recorded || !LOSS))
#define noParts   (!(marked && (busy & (part(0) | part(1)))))
#define leasesOut (!leased[0] && !leased[1] && !(inFlight & ~unleased))

active proctype Driver() {
	do
	:: d_step { !lost && mayStepUp && (fromZero -> strictly : passed) && (rung != 3 || (proven && !journal)) ->
		append(rung + 1) }
	:: d_step { !lost && rung > FIRST && rung <= 4 && allRead ->
		append(rung - 1); newRollback = READS;
		if :: rung < 2 -> proven = false; endSweep() :: else fi }
	:: d_step { !lost && LOSS && rung == 5 && !recorded -> recorded = true }
	/* The earlier process has gone, but the last write of its sync may still land. */
	:: d_step { !upgraded && sync[0].at != HasMeta && !(busy & part(0)) -> upgraded = true }

	/* Only parts make a clean row dirty at rung 6, so without them the audit and the close are one step. */
	:: d_step { !lost && LAST == 7 && rung == 6 && !closed && !audited && strictly && !intents && noParts ->
		marked = false;
		if :: PARTS -> audited = true :: else -> closed = true; append(6) fi }
	:: d_step { !lost && audited -> audited = false; closed = true; append(6) }
	:: d_step { !lost && PARTS && rung == 6 && closed && !unmarked && strictly ->
		if :: marked -> closed = false; append(6) :: else -> unmarked = true fi }
	:: d_step { !lost && rung == 6 && closed && strictly && noSyncs && (unmarked || !PARTS) ->
		append(7); moved = true }
	:: d_step { rung == 7 && strictly -> sealed = false }   /* drop the meta family */

	/* Nobody follows a log that the target shows to be old, so a restored one is as good as lost. */
	:: d_step { LOSS && !lost && !rebuilt && rung < 7 -> lost = true; audited = false; unmarked = false }
	:: d_step { lost && leasesOut ->
		lost = false; rebuilt = true; closed = false; proven = recorded; endSweep();
		append((recorded -> 6 : 0)); fromZero = false; newRollback = READS }
	od
}

/* ---- Jobs ---- */

/* A batch may have been read at any time, so it may hold anything. So may a blind replay, which holds up nothing. */
active proctype Backfill() {
	do
	:: d_step { rung == 1 && !(busy & BATCH) -> busy = busy | BATCH }
	:: atomic { busy & BATCH -> if :: tgt = 0 :: someCols(tgt) fi; done(BATCH) }
	:: atomic { blind -> if :: tgt = 0 :: someCols(tgt) :: skip fi; blind = false }
	od
}

active proctype Sweep() {
#define whole (!(intents & HALF))   /* a row with an expired intent is synced, not compared */
	do
	:: d_step { sweep == Idle && !proven && (rung > 2 || (rung == 2 && passed)) && noSyncs -> sweep = Sweeping }
	:: d_step { sweep == Sweeping -> sweep = HasSource; swept = src }
	:: d_step { sweep == Sweeping && whole -> sweep = HasTarget; swept = tgt }
	:: d_step { (sweep == HasSource && swept == tgt && whole) || (sweep == HasTarget && swept == src) ->
		proven = true; endSweep() }
	:: d_step { sweep == HasSource || sweep == HasTarget -> sweep = Sweeping; swept = 0 }
	/* Only partial syncs can starve a whole one without proving the row, so only they need demands. */
	:: d_step { COLUMNS == 2 && 2 <= rung && rung <= 4 && (sweep == Sweeping || proven) && !((busy | intents) & DEMAND) ->
		busy = busy | DEMAND }
	:: d_step { (busy & DEMAND) && !sealed ->
		intents = intents | DEMAND; sweep = (sweep == Sweeping -> Demanded : sweep); done(DEMAND) }
	:: d_step { busy & DEMAND -> done(DEMAND) }
	:: d_step { sweep == Demanded && !(intents & DEMAND) -> proven = true; endSweep() }
	od
}

/* ---- Checked in every state ---- */

#define homeHoldsTruth (moved -> tgt == truth && !intents : src == truth)                  /* invariant 2 */
#define cleanIsEqual   (!proven || journal || intents || moved || src == tgt)              /* invariant 3 */
#define oneRungApart   (view[0] > 7 || view[1] > 7 || (view[0] <= view[1] + 1 && view[1] <= view[0] + 1))  /* 4 */

active proctype Check() {
	do
	:: d_step { !homeHoldsTruth -> assert(homeHoldsTruth) }
#ifndef ROW_ONLY
	:: d_step { !cleanIsEqual -> assert(cleanIsEqual) }
	:: d_step { !oneRungApart -> assert(oneRungApart) }
#endif
	od
}
