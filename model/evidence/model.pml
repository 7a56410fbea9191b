/*
 * One member's evidence about one tenant: its own row, the upgrade, the carrying over, and the sums.
 *
 * It checks that a reader never finds more matches than there were, and that once the member has acknowledged
 * an entry after the upgrade, a reader finds every mismatch from before. A write may fail, or land and lose its
 * reply. A token may grow too old. The member may lose its lease and be forgotten.
 *
 * It leaves out windows, the pace of writes, the guard's pulse, and a member that dies.
 */
#ifndef READS
#define READS 2
#endif

bool upgraded, carried;            /* in the control table */
byte rowGood, rowBad, carriedGood, carriedBad, sumGood, sumBad;
bool tokenKnown;

bool knows, acked, forgotten;      /* the member */
byte good, bad;                    /* all that it has seen */
byte unsentGood, unsentBad, unsureBad;
bool inDoubt;
byte doubtGood, doubtBad;
byte ackedBad;

#define GOOD (sumGood + (carried -> carriedGood : rowGood))
#define BAD (sumBad + (carried -> carriedBad : rowBad))

inline store() { rowGood = good; rowBad = bad }

inline sum() {
	if
	:: !tokenKnown -> sumGood = sumGood + doubtGood; sumBad = sumBad + doubtBad; tokenKnown = true
	:: else
	fi
}

inline check() { assert(GOOD <= good); assert(BAD >= ackedBad) }

active proctype world() {
	byte expiries;
end:
	do
	:: atomic { good + bad < READS -> good++; unsentGood++ }
	:: atomic { good + bad < READS -> bad++; unsentBad++ }
	:: atomic { !knows -> /* a write of its own row */
		unsureBad = unsureBad + unsentBad; unsentGood = 0; unsentBad = 0;
		if
		:: skip
		:: store()
		:: store(); if :: !forgotten -> unsureBad = 0 :: else fi
		fi;
		check() }
	:: atomic { upgraded && !knows -> knows = true; unsentBad = unsentBad + unsureBad; unsureBad = 0 }
	:: atomic { knows && !inDoubt && unsentGood + unsentBad > 0 ->
		inDoubt = true; tokenKnown = false;
		doubtGood = unsentGood; doubtBad = unsentBad; unsentGood = 0; unsentBad = 0 }
	:: atomic { inDoubt -> sum(); if :: inDoubt = false :: skip fi; check() }
	:: atomic { inDoubt && expiries < 2 -> expiries++; inDoubt = false; unsentBad = unsentBad + doubtBad }
	:: atomic { knows && unsentBad == 0 && !(inDoubt && doubtBad > 0) -> acked = true; ackedBad = bad; check() }
	:: !upgraded -> upgraded = true
	:: !forgotten -> forgotten = true
	:: atomic { upgraded && !carried && (acked || forgotten) ->
		carriedGood = rowGood; carriedBad = rowBad; carried = true; check() }
	od
}
