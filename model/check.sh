#!/usr/bin/env bash
# Checks protocol.pml with spin: the protocol must pass complete searches, and each
# fault in faults.txt must break it. "check.sh full" adds the larger searches.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)

# FIRST LAST WRITES COLUMNS OUTAGES READS UNKNOWN, and any of PARTS STUCK LOSS, as protocol.pml defines them.
quick=(
	"0 7 1 1 2 1 1"
	"0 7 2 1 0 1 1"
	"4 7 2 1 2 1 1"
	"2 4 1 2 0 1 0"
	"4 6 2 2 0 1 0"
	"4 7 1 1 1 1 0 PARTS STUCK"
	"5 7 2 1 1 1 0 PARTS STUCK"
	"4 7 1 1 2 1 0 LOSS"
)
full=(
	"0 7 2 1 2 0 0"
	"0 7 1 2 0 1 0"
	"2 2 2 2 0 0 0"
	"4 7 3 1 2 1 0"
)
# Each fault's bounds without the fault, which shows that the edit is what breaks the row.
while read -r bounds; do
	full+=("$bounds")
done < <(grep -E '^[0-9] [0-9] ' "$here/faults.txt" | sort -u | grep -vFx "$(printf '%s\n' "${quick[@]}")")

case "$*" in
"") searches=("${quick[@]}") ;;
full) searches=("${quick[@]}" "${full[@]}") ;;
*) echo "usage: $0 [full]" >&2; exit 2 ;;
esac
for tool in spin gcc; do
	command -v $tool >/dev/null || { echo "$0: $tool is not installed" >&2; exit 2; }
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
status=0

# search BOUNDS SED GCC_FLAG [SPIN_FLAG] searches the edited model, and leaves all output in "log".
# States with no step left are not errors (-E): the writes are finite.
search() {
	local first last writes columns outages reads unknown extras extra switches=()
	read -r first last writes columns outages reads unknown extras <<<"$1"
	for extra in $extras; do
		switches+=("-D$extra=1")
	done
	SECONDS=0
	{
		sed "$2" "$here/protocol.pml" >model.pml &&
			spin -DFIRST="$first" -DLAST="$last" -DWRITES="$writes" -DCOLUMNS="$columns" \
				-DOUTAGES="$outages" -DREADS="$reads" -DUNKNOWN="$unknown" "${switches[@]}" ${4:+"$4"} -a model.pml &&
			gcc -w "$3" -DSAFETY -DNOREDUCE -DNOFAIR -DNOCOMP -DMEMLIM=3500 -o pan pan.c &&
			./pan -E -n -m1000000 -w21
	} >log 2>&1 </dev/null || echo "a command failed" >>log
}

# report VERDICT TEXT prints a run's line, and after a surprise its log.
report() {
	printf '%-6s %9s states %3ds  %s\n' "$1" "$(awk '/states, stored/ { print $1 }' log)" $SECONDS "$2"
	if [ "$1" = FAIL ]; then
		cat log >&2
		status=1
	fi
}

violation() { sed -n 's/^pan:1: assertion violated *\(.*\) (at depth.*/\1/p' log | grep .; }

for bounds in "${searches[@]}"; do
	search "$bounds" "" -O2
	verdict=FAIL
	if grep -q 'errors: 0$' log && ! grep -Eqi 'too small|not completed|out of memory|MEMLIM|command failed' log; then
		verdict=ok
	fi
	read -ra words <<<"$bounds"
	line=$(printf 'rungs %s-%s, writes %s, columns %s, outages %s, reader %s, unknown %s' "${words[@]:0:7}")
	report $verdict "$line ${words[*]:7}"
done

# A model that got stuck early would pass for nothing, so ask for a run that gets to the end.
search "0 7 2 1 0 0 0" 's/rung == 7 && strictly -> sealed = false/& ; assert(src == tgt)/' -O0
verdict=FAIL
[ "$(violation)" = "(src==tgt)" ] && verdict=ok
report $verdict "finish is reachable, with a write at the target"

# ROW_ONLY leaves out invariants 3 and 4, so that a fault has to reach the row itself.
while read -r name && read -r bounds && read -r edit; do
	search "$bounds" "$edit" -O0 -DROW_ONLY
	verdict=FAIL
	if cmp -s model.pml "$here/protocol.pml"; then
		echo "the fault's edit no longer matches protocol.pml" >>log
	elif violation >/dev/null; then
		verdict=caught
	fi
	report $verdict "$name"
done < <(grep -Ev '^(#|$)' "$here/faults.txt")

exit $status
