# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets the pids.
# For benchmarks that set a LUN of a 4+2 RAID 6 pool against a server of one plain file. They follow
# begin_benchmark.

# start_controllers [SETTING...]: a pair, in place of any that runs.
start_controllers() {
    stop "$peer_pid"
    stop "$lund_pid"
    printf '%s\n' "$@" >lund.conf
    start_lund
    start_peer
}

owner_pid() {
    lunctl --json status | jq '.pools[0].controller as $name | .controllers[] | select(.name == $name).pid'
}

destroy_tank() {
    ! lunctl pool show tank &>/dev/null || lunctl pool destroy tank --yes >/dev/null
}

# create_tank_on ARGUMENT...: the pool tank, in place of any that is there.
create_tank_on() {
    destroy_tank
    lunctl pool create tank --force "$@" >/dev/null
    await_pair
}

# create_tank DRIVE_MIB [OPTION...]: the same at level 6, on disk0 to disk5.
create_tank() {
    local drive
    destroy_tank
    for drive in disk{0..5}; do
        [[ $(stat -c %s "$drive" 2>/dev/null) == $(($1 << 20)) ]] || write_through "$drive" "$1"
    done
    create_tank_on --level 6 "${@:2}" disk{0..5}
}

# pool_figure FILTER: of the pool's report, for jq.
pool_figure() {
    lunctl --json pool show tank | jq -r "$1"
}

# create_lun MIB: tank/lun, written from end to end.
create_lun() {
    lunctl volume create tank/lun --size "$1M" >/dev/null
    fill lund
}

# start_rival MIB: the usual server for this file system. Sets rival to its name.
start_rival() {
    write_through plain "$1"
    if [[ $(file_system) == tmpfs ]]; then
        rival=nbdkit
        nbdkit --foreground --unix rival.sock --pidfile rival.pid file plain &
    else
        rival=qemu-nbd
        qemu-nbd --persistent --format raw --cache=none --aio=io_uring --socket "$PWD/rival.sock" \
            --pid-file rival.pid plain &
    fi
    rival_pid=$!
    server_pids+=("$rival_pid")
    await "$rival_pid" test -s rival.pid || die "$rival did not start."
    "$rival" --version | head -n 1
    fill rival
}

tank_is_quiet() {
    local before requests='.drives | map(.reads + .writes + .flushes) | add'
    before=$(pool_figure "$requests")
    sleep 0.1
    [[ $(pool_figure "$requests") == "$before" ]]
}

# load lund|rival NBDLOAD_OPTION...
load() {
    if [[ $1 == lund ]]; then
        nbdload -p "$(owner_pid)" -e tank/lun "${@:2}" nbd.sock
        # lund is to checkpoint and clean now, and not in its rival's turn.
        lunctl status >/dev/null
        [[ -z ${rival-} ]] || await "$(owner_pid)" tank_is_quiet || die "The pool did not come to rest."
    else
        nbdload -p "$rival_pid" "${@:2}" rival.sock
        sync plain # Or lund's next flush might pay for it.
    fi
}

fill() {
    load "$1" -b 1048576 -q 8 -w 100 -s -t 0 >/dev/null
}

# Overwrites the LUN until every segment has been used.
wrap_log() {
    local passes
    passes=$(pool_figure '.nominal_bytes / .provisioned_bytes | floor')
    for (( ; passes > 0; passes--)); do
        fill lund
    done
}
