#!/usr/bin/env bash
# Checks each model with spin: it must pass the complete searches in its searches.txt, and each
# fault in its faults.txt must break it. README.md describes those files.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)

usage() {
	echo "usage: $0 [full] [MODEL [TEXT]]" >&2
	echo "  full   adds the larger searches" >&2
	echo "  MODEL  checks only that one: ${models[*]}" >&2
	echo "  TEXT   runs only the searches and faults whose line contains it" >&2
	exit 2
}

models=(protocol)
for file in "$here"/*/model.pml; do
	[ -f "$file" ] && models+=("$(basename "$(dirname "$file")")")
done
full=false
if [ "${1:-}" = full ]; then
	full=true
	shift
fi
[ $# -le 2 ] || usage
if [ $# -ge 1 ]; then
	printf '%s\n' "${models[@]}" | grep -qFx -- "$1" || usage
	models=("$1")
fi
only=${2:-}
for tool in spin gcc; do
	command -v $tool >/dev/null || { echo "$0: $tool is not installed" >&2; exit 2; }
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
status=0
runs=0

# defines BOUNDS prints spin's flags. Bare numbers take their names from protocol.pml, in this order.
defines() {
	local word names=(FIRST LAST WRITES COLUMNS OUTAGES READS UNKNOWN)
	for word in $1; do
		case $word in
		-) ;;
		[0-9]*) echo "-D${names[0]}=$word"; names=("${names[@]:1}") ;;
		*=*) echo "-D$word" ;;
		*) echo "-D$word=1" ;;
		esac
	done
}

# search BOUNDS SED GCC_FLAG searches the edited model, and leaves all output in "log".
# States with no step left are not errors (-E): the models' work is finite.
search() {
	local flags
	mapfile -t flags < <(defines "$1")
	SECONDS=0
	{
		sed "$2" "$source" >model.pml &&
			spin "${flags[@]}" -a model.pml &&
			gcc -w "$3" -DSAFETY -DNOREDUCE -DNOFAIR -DNOCOMP -DMEMLIM=3500 -o pan pan.c &&
			./pan -E -n -m1000000 -w21
	} >log 2>&1 </dev/null || echo "a command failed" >>log
}

# report VERDICT TEXT prints a run's line, and after a surprise its log.
report() {
	printf '%-6s %9s states %3ds  %s: %s\n' "$1" "$(awk '/states, stored/ { print $1 }' log)" $SECONDS "$model" "$2"
	runs=$((runs + 1))
	if [ "$1" = FAIL ]; then
		cat log >&2
		status=1
	fi
}

violation() { sed -n 's/^pan:1: assertion violated *\(.*\) (at depth.*/\1/p' log | grep .; }
lines() { grep -Ev '^(#|$)' "$1"; }

# searches prints the bounds to search. "full" adds each fault's bounds, which shows that the edit is what breaks it.
searches() {
	if $full; then
		{ lines "$dir/searches.txt" | sed 's/^full //'; lines "$dir/faults.txt" | awk 'NR % 3 == 2'; } | awk '!seen[$0]++'
	else
		lines "$dir/searches.txt" | grep -v '^full '
	fi
}

check_searches() {
	local bounds verdict
	while read -r bounds; do
		[[ $bounds == *"$only"* ]] || continue
		search "$bounds" "" -O1
		verdict=FAIL
		if grep -q 'errors: 0$' log && ! grep -Eqi 'too small|not completed|out of memory|MEMLIM|command failed' log; then
			verdict=ok
		fi
		report $verdict "$bounds"
	done < <(searches)
}

# A fault is searched with ROW_ONLY defined, under which a model can leave out checks that would catch it too early.
check_faults() {
	local name bounds edit verdict
	while read -r name && read -r bounds && read -r edit; do
		[[ $name == *"$only"* ]] || continue
		search "$bounds ROW_ONLY" "$edit" -O0
		verdict=FAIL
		if cmp -s model.pml "$source"; then
			echo "the fault's edit no longer matches $source" >>log
		elif violation >/dev/null; then
			verdict=caught
		fi
		report $verdict "$name"
	done < <(lines "$dir/faults.txt")
}

for model in "${models[@]}"; do
	dir=$here/$model
	source=$dir/model.pml
	if [ "$model" = protocol ]; then
		dir=$here
		source=$here/protocol.pml
	fi
	for file in searches.txt faults.txt; do
		[ -s "$dir/$file" ] || { echo "$0: $dir/$file is missing or empty" >&2; exit 2; }
	done
	check_searches
	check_faults
done

[ $runs -gt 0 ] || { echo "$0: no search or fault contains \"$only\"" >&2; exit 2; }
exit $status
