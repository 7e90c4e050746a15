# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the source tree.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PWD/build/daemon/controller:$PWD/build/cli:$PATH:/usr/sbin:/sbin

# Prints the comment at the top of the running script.
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "scripts/${0##*/}"
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# configure DIRECTORY [MESON OPTION...]
configure() {
    [[ -f $1/build.ninja ]] || meson setup "$@" | { grep -E 'ERROR|WARNING' || true; }
}

build_programs() {
    echo "Building lund in $PWD/build"
    configure build
    ninja -C build --quiet daemon/controller/lund cli/lunctl
}

# await PID COMMAND...: polls until the command succeeds. Fails if the process ends first.
await() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" &>/dev/null; do
        kill -0 "$1" 2>/dev/null && ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}

# Starts lund on $LUND_DIR, waits until it is ready, and sets lund_pid. It has a session of its own,
# so that it can outlive the script and its terminal.
start_lund() {
    setsid lund --dir "$LUND_DIR" </dev/null >>"$LUND_DIR/lund.log" 2>&1 &
    lund_pid=$!
    await "$lund_pid" grep -F "(pid $lund_pid) is ready" "$LUND_DIR/lund.log" ||
        die "lund did not start. Its log:"$'\n'"$(<"$LUND_DIR/lund.log")"
}

pair_is_ready() {
    [[ $(lunctl controller list | grep -cw ready) == 2 ]]
}

await_pair() {
    await "$peer_pid" pair_is_ready || die "No standby is ready. The log:"$'\n'"$(<"$LUND_DIR/lund.log")"
}

# Starts a second controller, waits until it could take over, and sets peer_pid.
start_peer() {
    local first_pid=$lund_pid
    start_lund
    peer_pid=$lund_pid lund_pid=$first_pid
    await_pair
}

# stop PID [SIGNAL]: ends a child of this shell, if PID is not empty, and waits for it.
stop() {
    [[ -n $1 ]] || return 0
    {
        kill -s "${2:-TERM}" "$1"
        wait "$1"
    } 2>/dev/null || true
}

# What the benchmarks share.

# shellcheck disable=SC2016,SC2034 # For the scripts' jq programs.
jq_figures='
    def median: sort | (.[length / 2 | floor] + .[(length - 1) / 2 | floor]) / 2;
    def rounded($unit): . * $unit | round / $unit;
    def spread: "\((max - min) / median * 100 | round)%";'

# parse_benchmark_arguments TABLE ARGUMENT...: an option must be a key of `settings`, and changes its
# number. Any other word must be a key of the array named TABLE, and is added to `chosen`.
parse_benchmark_arguments() {
    local -n table=$1
    shift
    chosen=()
    while (($#)); do
        if [[ -n $1 && -n ${settings[$1]-} && ${2-} =~ ^[1-9][0-9]{0,6}$ ]]; then
            settings["$1"]=$2
            shift
        elif [[ -n $1 && -n ${table[$1]-} ]]; then
            chosen+=("$1")
        elif [[ $1 == --help || $1 == -h ]]; then
            usage && exit
        else
            usage >&2 && exit 2
        fi
        shift
    done
}

describe_machine() {
    echo "$(nproc) cores of$(grep -m 1 'model name' /proc/cpuinfo | cut -d : -f 2), Linux $(uname -r)"
}

file_system() {
    findmnt -no FSTYPE -T . | tail -n 1
}

# Builds the programs, puts nbdload on the PATH, and moves to a new $LUND_DIR under $TMPDIR. At exit,
# the controllers and those of server_pids are stopped, and those of scratch_dirs removed.
begin_benchmark() {
    scripts/install-packages bench
    build_programs
    ninja -C build --quiet tests/bench/{nbdload,nbdnull,nbdkit-disk-plugin.so}
    bench_dir=$PWD/build/tests/bench
    PATH=$bench_dir:$PATH

    LUND_DIR=$(mktemp -d "$(realpath "${TMPDIR:-/var/tmp}")/lund-bench-XXXXXX")
    export LUND_DIR
    lund_pid='' peer_pid='' server_pids=() scratch_dirs=("$LUND_DIR")
    trap end_benchmark EXIT
    cd "$LUND_DIR" || exit
    echo "$(describe_machine), $(file_system)"
}

end_benchmark() {
    local pid
    for pid in "$peer_pid" "$lund_pid" "${server_pids[@]}"; do
        stop "$pid"
    done
    rm -rf "${scratch_dirs[@]}"
}

# write_through FILE MIB: direct writes into holes would run at half speed.
write_through() {
    dd if=/dev/zero of="$1" bs=1M count="$2" oflag=direct conv=fsync status=none
}

peak_mib() {
    awk '$1 == "VmHWM:" { printf "%.0f", $2 / 1024 }' "/proc/$1/status"
}

# start_nbd_drives PREFIX COUNT NBDKIT_ARGUMENT...: sets slow_drives to their URIs.
start_nbd_drives() {
    local i
    slow_drives=()
    for ((i = 0; i < $2; i++)); do
        nbdkit --foreground --unix "$1$i.sock" --pidfile "$1$i.pid" "${@:3}" &
        server_pids+=($!)
        await $! test -s "$1$i.pid" || die "nbdkit did not start."
        slow_drives+=("nbd+unix:///?socket=$PWD/$1$i.sock")
    done
}

# start_slow_drives PREFIX COUNT MIB: stand-ins for hard disks. Each serves one request at a time, in
# 4 ms and at 150 MiB/s. It has no seek, and keeps its data in memory, so a flush is free.
start_slow_drives() {
    start_nbd_drives "$1" "$2" --filter=noparallel --filter=rate --filter=delay memory "$3M" \
        serialize=all-requests rate=1200M rdelay=4ms wdelay=4ms
}

# start_disks PREFIX COUNT MIB: the same for measuring transfers. Each request takes 4 ms, and then
# its bytes' time at 50 MiB/s, so that six busy ones leave two cores mostly idle.
start_disks() {
    start_nbd_drives "$1" "$2" "$bench_dir/nbdkit-disk-plugin.so" size="$3M" request-us=4000 rate=50M
}
