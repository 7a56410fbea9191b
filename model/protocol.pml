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

/* Sets are bit masks: of columns, and of requests (an intent has its write's bit). */
#define ROW    ((1 << COLUMNS) - 1)
#define DEMAND 8
#define BATCH  16
#define of(i)  (i -> 2 : 5)   /* the writes of proxy i */
#define p      (_pid % 2)     /* the proxy that a Member, Sync or Write belongs to */

/* ---- The tables ---- */

byte src, tgt = (FIRST == 2 || FIRST == 3);    /* a search that skips the backfill starts with a difference */
byte intents, journal;
bool sealed;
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
bool proven = (FIRST >= 4);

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
	HasMeta, HasSource,                                                     /* a sync */
	Sweeping, HasTarget, Demanded,                                          /* the sweep */
	AtFour, IfClean, IfHome, Wrong, NotHome                                 /* a read */
};

typedef SyncState { mtype at = Idle; byte cols, clears, value };
SyncState sync[2];
mtype sweep = Idle, read = Idle;
byte swept;             /* the side that the sweep read first */
bool early;             /* the read began before the home moved */

/* Forget what can no longer matter, so that equivalent states are one state. */
inline tidy() {
	old = old & inFlight; unleased = unleased & inFlight; unknown = unknown & busy;
	touched[0] = touched[0] & (intents | journal | stray);
	touched[1] = touched[1] & (intents | journal | stray)
}
inline done(id)     { busy = busy & ~id; tidy() }
inline endSync(i)   { sync[i].at = Idle; sync[i].cols = 0; sync[i].clears = 0; sync[i].value = 0 }
inline endSweep()   { sweep = Idle; swept = 0 }
inline endRead()    { read = Idle; early = false }
inline noteHome()   { moved = moved || atHome }
inline someCols(into) { if :: into = ROW :: COLUMNS == 2 -> into = 1 :: COLUMNS == 2 -> into = 2 fi }

/* Tokens are never reused, so a new one dooms every sync that has read the meta. */
inline newToken() { endSync(0); endSync(1) }

/* ---- Proxies ---- */

/* A crash is these steps too: writes become unknown, then silence, or a poll by the next process. */
active [2] proctype Member() {
	do
	:: d_step { behind[p] || !leased[p] ->                  /* poll */
		view[p] = rung; sawClose[p] = closed; behind[p] = false; leased[p] = true;
		if :: p == 1 && newRollback && (read == AtFour || read == Wrong) -> endRead() :: else fi;
		newRollback = newRollback && p != 1 }
	:: d_step { leased[p] && p < OUTAGES ->                 /* the lease runs out */
		leased[p] = false;
		view[p] = (1 <= view[p] && view[p] <= 4 -> CAUTIOUS : view[p]) }
	:: d_step { !leased[p] && view[p] != STALE ->           /* max_stale runs out */
		view[p] = STALE; behind[p] = true }
	od
}

/* A sync may start at any time, for a write, the sweep, the journal or an expired intent. */
active [2] proctype Sync() {
#define my        sync[p]
#define maySync   (view[p] != 0 && view[p] != STALE && !sawClose[p])
#define settled   ((intents | journal) & ~busy)
#define clearable (my.cols == ROW -> settled : settled & of(p) & ~touched[2 - my.cols])
	do
	:: atomic { my.at == Idle && maySync && !atHome ->      /* read the meta */
		my.at = HasMeta;
		if :: intents & DEMAND -> my.cols = ROW; my.clears = DEMAND :: else -> someCols(my.cols) fi;
		/* Any of these may be its own or have expired. */
		if :: clearable & 1 -> my.clears = my.clears | 1 :: skip fi;
		if :: clearable & 2 -> my.clears = my.clears | 2 :: skip fi;
		if :: clearable & 4 -> my.clears = my.clears | 4 :: skip fi }
	:: d_step { my.at == HasMeta -> my.at = HasSource; my.value = src & my.cols }
	:: atomic { my.at == HasSource ->                       /* the token is unchanged */
		tgt = (tgt & ~my.cols) | my.value;
		intents = intents & ~my.clears; journal = journal & ~my.clears;
		if :: sweep == Sweeping && my.cols == ROW -> proven = true; endSweep() :: skip fi;
		endSync(p); newToken(); noteHome(); tidy() }
	:: d_step { my.at != Idle -> endSync(p) }               /* deadline + grace */
	od
}

/*
 * A write flips columns, so that losing it, repeating it or misplacing it always shows.
 * The table that takes it changes with the truth, so it is every other copy that flips.
 */
inline outdate(i) { sync[i].value = sync[i].value ^ (sync[i].at == HasSource -> cols & sync[i].cols : 0) }
inline apply(home, other) {
	assert(home);                                           /* invariant 1 */
	someCols(cols); other = other ^ cols;
	outdate(0); outdate(1);
	swept = swept ^ (sweep == HasSource || sweep == HasTarget -> cols : 0);
	touched[0] = touched[0] | (COLUMNS == 2 && cols & 1 -> me : 0);
	touched[1] = touched[1] | (COLUMNS == 2 && cols & 2 -> me : 0);
	cols = 0; at = Over; done(me)
}
inline next(step) { if :: unknown & me -> at = Over; done(me) :: else -> at = step fi }

active [WRITES] proctype Write() {
	byte me = 1 << (_pid - 4), cols;
	mtype at = Idle;
	do
	:: d_step { at == Idle && view[p] != STALE ->           /* the routing table */
		busy = busy | me; old = old | (behind[p] -> me : 0); unleased = unleased | (leased[p] -> 0 : me);
		if
		:: view[p] <= 1                        -> at = Source
		:: view[p] == 2                        -> at = TryIntent
		:: view[p] == 3 || view[p] == 4        -> at = Intent
		:: view[p] == 5 || view[p] == CAUTIOUS -> at = IntentUnlessSealed
		:: view[p] == 6                        -> at = Seal
		:: view[p] == 7                        -> at = Target
		fi }
	:: d_step { at == TryIntent || at == Intent || (at == IntentUnlessSealed && !sealed) ->
		intents = intents | me; next(Source) }
	:: d_step { at == TryIntent -> stray = stray | me; next(Journal) }
	:: d_step { at == Journal -> journal = journal | me; next(Source) }
	:: d_step { stray & me -> intents = intents | me; stray = stray & ~me; tidy() }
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
	:: atomic { at == Target -> apply(moved, src);
		if :: rung == 7 -> sealed = false :: skip fi }      /* a row delete takes the meta cells */
	:: d_step { UNKNOWN && busy & me & ~unknown -> unknown = unknown | me }
	:: d_step { busy & me -> at = Over; done(me) }          /* refused, or deadline + grace */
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
		:: view[1] == 5 || view[1] == 6 -> read = IfClean
		:: view[1] == 7                 -> read = Target
		:: view[1] == CAUTIOUS          -> read = IfHome
		fi }
	:: d_step { read == AtFour -> toSource() }              /* dirty, or the target failed */
	:: d_step { read == AtFour && !intents -> read = (tgt == truth -> Idle : Wrong); early = false }
	:: d_step { read == Wrong && leased[1] -> assert(read != Wrong) }   /* it passed validation */
	:: d_step { read == IfClean && intents -> toSource() }
	:: d_step { (read == IfClean && !intents) || (read == IfHome && atHome) || read == Target ->
		assert(tgt == truth); endRead() }
	:: d_step { read == IfHome && !atHome -> read = NotHome }
	:: d_step { read == NotHome ->                          /* from rung 7 on, no seal means nothing */
		if :: sawClose[1] || view[1] == STALE -> endRead() :: else -> toSource() fi }
	:: d_step { read == Source -> assert(src == truth); read = Idle }
	od
}

/* ---- The driver ---- */

#define noSyncs     (sync[0].at == Idle && sync[1].at == Idle)
/* Each has read the last entry or lost its lease. That is all that a step down waits for. */
#define heard(i)    (!behind[i] || !leased[i])
#define allRead     (heard(0) && heard(1))
/* All have acknowledged, or lease + write timeout + grace has passed. */
#define passed      (allRead && !(inFlight & old & ~unleased))
/* Each has acknowledged, or max_stale + write timeout + grace has passed. */
#define acked(i)    (!behind[i] && !(inFlight & old & of(i)))
#define silent(i)   (view[i] == STALE && !(inFlight & of(i)) && sync[i].at == Idle)
#define strictly    (passed && (acked(0) || silent(0)) && (acked(1) || silent(1)))

inline append(to) {
	fromZero = (rung == 0); rung = to;
	behind[0] = true; behind[1] = true; old = inFlight
}

active proctype Driver() {
	do
	:: d_step { rung < LAST && rung <= 5 && (fromZero -> strictly : passed) && (rung != 3 || (proven && !journal)) ->
		append(rung + 1) }
	:: d_step { rung > FIRST && rung <= 4 && allRead ->
		append(rung - 1); newRollback = READS;
		if :: rung < 2 -> proven = false; endSweep() :: else fi }
	:: d_step { LAST == 7 && rung == 6 && !closed && strictly && !intents -> closed = true; append(6) }
	:: d_step { rung == 6 && closed && strictly && noSyncs -> append(7); moved = true }
	:: d_step { rung == 7 && strictly -> sealed = false }   /* drop the meta family */
	od
}

/* ---- Jobs ---- */

/* A batch may have been read at any time, so it may hold anything. */
active proctype Backfill() {
	do
	:: d_step { rung == 1 && !(busy & BATCH) -> busy = busy | BATCH }
	:: atomic { busy & BATCH -> if :: tgt = 0 :: someCols(tgt) fi; done(BATCH) }
	od
}

active proctype Sweep() {
	do
	:: d_step { sweep == Idle && !proven && (rung > 2 || (rung == 2 && passed)) && noSyncs -> sweep = Sweeping }
	:: d_step { sweep == Sweeping -> sweep = HasSource; swept = src }
	:: d_step { sweep == Sweeping -> sweep = HasTarget; swept = tgt }
	:: d_step { (sweep == HasSource && swept == tgt) || (sweep == HasTarget && swept == src) ->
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
