#!/usr/bin/env python3
"""Copies a volume or a snapshot out of a pool's drive files, and never writes to them.

This is a second reader of the drives, written from docs/format.md alone. It shares no code with
lund, so that the tests can show that the page is true and complete. It keeps the whole map of the
volume in memory, and so suits only small pools.
"""

import argparse
import collections
import functools
import itertools
import json
import lzma
import os
import struct
import sys
import zlib

KIB, MIB, BLOCK = 1 << 10, 1 << 20, 4096
ZEROS = bytes(BLOCK)
FAMILY_SHIFT, BLOCK_SHIFT, NO_LAYER = 52, 16, 65535
FAMILY_BLOCKS, ENTRY_FLAGS = 1 << 36, 3 << 38
SEARCH_ROWS = 1152
RESERVED, LOST, MASK = 1, 2, 3
DATA_ROLE, LIVE = 1, 2
DATA, TRIM, RESERVE, SET_VOLUME, DESTROY, BYPASS, SNAPSHOTS, SET_HOST = range(1, 9)
VOLUME_BYTES, SNAPSHOT_BYTES, HOST_BYTES = 224, 96, 208
CACHE_KIND = 3
NO_FORMER_SPAN = 65534
TASKS = "rebuild", "replace", "reshape", "scrub"
TASK_STATES = None, "waiting", "running", "paused", "done", "failed", "cancelled"

Label = collections.namedtuple("Label", "drive pool tag size role")
Member = collections.namedtuple(
    "Member",
    "tag missed_until drive span role writes_back slot former_span vacant domain covered path")
Volume = collections.namedtuple("Volume", "name size number family layer parent")
Snapshot = collections.namedtuple("Snapshot", "name size number volume layer")
Commit = collections.namedtuple(
    "Commit", "segment row blocks records sequence flushed successor ends_segment",
    defaults=[None] * 4)


class Unreadable(Exception):
    pass


def unpack(layout, data, offset=0):
    values = struct.unpack_from("<" + layout, data, offset)
    return values if len(values) > 1 else values[0]


def divide_up(dividend, divisor):
    return -(-dividend // divisor)


def has_checksum(data, checksum):
    """Python has CRC-64/XZ only in its xz decoder, so this dresses the data as a stored block."""
    def with_crc32(field):
        return field + struct.pack("<I", zlib.crc32(field))

    stream = b"\xfd7zXZ\0" + with_crc32(b"\0\x04") + with_crc32(b"\x02\0\x21\x01\0\0\0\0")
    for start in range(0, len(data), 64 * KIB):
        chunk = data[start:start + 64 * KIB]
        stream += struct.pack(">BH", 1, len(chunk) - 1) + chunk
    stream += b"\0" + bytes(-(len(stream) + 1) % 4) + struct.pack("<Q", checksum)
    try:
        lzma.LZMADecompressor().decompress(stream)
    except lzma.LZMAError:
        return False
    return True


def checks_itself(data):
    return has_checksum(data[16:], unpack("Q", data, 8))


# GF(2^8), with the polynomial 0x11d.
POWERS = list(itertools.accumulate(range(254), lambda x, _: x << 1 ^ (x >> 7) * 0x11d, initial=1))
LOGS = {power: exponent for exponent, power in enumerate(POWERS)}


@functools.cache
def products(exponent):
    return bytes([0] + [POWERS[(LOGS[byte] + exponent) % 255] for byte in range(1, 256)])


def scale(vector, exponent):
    return vector.translate(products(exponent % 255))


def add(one, other):
    total = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return total.to_bytes(len(one), "little")


def solve(equations):
    """Gauss-Jordan. An equation is a coefficient for each unknown cell, and then their sum."""
    for unknown in range(len(equations)):
        found = next(at for at in range(unknown, len(equations)) if equations[at][unknown])
        equations[unknown], equations[found] = equations[found], equations[unknown]
        pivot = scale(equations[unknown], -LOGS[equations[unknown][unknown]])
        equations = [add(other, scale(pivot, LOGS[other[unknown]])) if other[unknown] else other
                     for other in equations]
        equations[unknown] = pivot
    return [equation[len(equations):] for equation in equations]


def records_of(header):
    return header[336:336 + unpack("I", header, 328)]


class Segment:
    def __init__(self, drives, data, offset):
        self.drives = drives
        self.nonce, self.id, self.rows, self.strip = unpack("QIIH", data, offset)
        self.kind, self.k, self.m = unpack("BBB", data, offset + 18)
        self.columns = [divmod(unpack("Q", data, offset + 24 + 8 * column), 1 << 48)
                        for column in range(self.k + self.m)]
        self.header_cells = 1 if self.m else 2

    def read(self, column, row):
        drive, first_block = self.columns[column]
        if drive not in self.drives:
            return None
        return os.pread(self.drives[drive], BLOCK, (first_block + row) * BLOCK).ljust(BLOCK, b"\0")

    def equation(self, column, fill):
        if column < self.k:
            return bytes(int(j == column) for j in range(fill))
        return bytes(POWERS[(column - self.k) * j % 255] for j in range(fill))

    def rebuilds(self, column, row, fill):
        """Yields what each set of the row's other cells says that this one holds."""
        written = [*range(fill), *range(self.k, self.k + self.m)]
        cells = {other: self.read(other, row) for other in written if other != column}
        known = [self.equation(other, fill) + cell for other, cell in cells.items() if cell]
        for chosen in itertools.combinations(known, fill):
            yield solve(list(chosen))[column]

    def cell(self, column, row, fill, checksum):
        for cell in itertools.chain([self.read(column, row)], self.rebuilds(column, row, fill)):
            if cell and has_checksum(cell, checksum):
                return cell
        raise Unreadable(f"segment {self.id} has lost column {column} of row {row}")

    def address(self, column, row, fill):
        return self.id << 40 | column << 32 | row << 8 | fill

    def commit_addresses(self, row, cells):
        """Yields the address of each cell of a commit, in order."""
        while cells:
            band = min(cells, self.k * self.strip)
            rows = divide_up(band, self.k)
            last_fill = band - (rows - 1) * self.k
            for column in range(self.k):
                for down in range(rows if column < last_fill else rows - 1):
                    yield self.address(column, row + down, self.k if down < rows - 1 else last_fill)
            cells -= band
            row += rows

    def header_candidates(self, row):
        yield self.read(0, row)
        if not self.m:
            yield self.read(0, row + 1)
            yield self.read(1, row) if self.k > 1 else None
        for fill in range(1, self.k + 1):
            yield from self.rebuilds(0, row, fill)

    def commit_at(self, row):
        for header in self.header_candidates(row):
            if header and unpack("Q8xI", header) == (self.nonce, row) and checks_itself(header):
                blocks, sequence, flushed = unpack("I8xQQ", header, 20)
                return Commit(self, row, blocks, records_of(header), sequence, flushed,
                              Segment(self.drives, header, 48), unpack("H", header, 334))
        return None

    def row_after(self, commit):
        return commit.row + divide_up(self.header_cells + commit.blocks, self.k)

    def has_room_at(self, row):
        return (self.rows - row) * self.k > self.header_cells


def far_end(size):
    return size // MIB * MIB - MIB


def read_label(path, fd):
    for offset in 0, max(far_end(os.lseek(fd, 0, os.SEEK_END)), 0):
        block = os.pread(fd, BLOCK, offset)
        if len(block) == BLOCK and block.startswith(b"LUNDDRIV") and checks_itself(block):
            version, drive, features, *rest = unpack("IIQ16sQQI", block, 16)
            if version > 1 or features:
                raise Unreadable(f"{path} has a newer format")
            return Label(drive, *rest)
    raise Unreadable(f"{path} has no label")


def read_roots(fd, label):
    for end, slot in itertools.product((0, far_end(label.size)), range(24)):
        data = os.pread(fd, min(6, 24 - slot) * 32 * KIB, end + 256 * KIB + slot * 32 * KIB)
        if data.startswith(b"LUNDROOT") and data[16:32] == label.pool:
            root = data[:unpack("Q", data, 32)]
            if len(root) >= BLOCK and checks_itself(root):
                yield root


def root_rank(root):
    return unpack("QQQ", root, 40)


def members_of(root):
    return [Member(*unpack("Q16xQHHBxBxHH3xB3xBB323x512s", root, 5216 + 952 * index))
            for index in range(unpack("B", root, 132))]


def is_data_drive(label, root):
    return any((member.drive, member.tag, member.role) == (label.drive, label.tag, DATA_ROLE)
               for member in members_of(root))


def are_covered_together(members):
    return all(member.covered and member.domain == members[0].domain for member in members)


def spans_can_spare(out, span_of, parities):
    places = {(span_of(member), member.slot) for member in out}
    slots_out = collections.Counter(span for span, _ in places)
    return are_covered_together([member for member in out if slots_out[span_of(member)] > parities])


def parse_volume(data, offset):
    name, *rest = unpack("64s8xQ56xHHHH", data, offset)
    return Volume(name.rstrip(b"\0").decode(), *rest)


def parse_snapshot(data, offset):
    name, *rest = unpack("64s8xQ8xHHH", data, offset)
    return Snapshot(name.rstrip(b"\0").decode(), *rest)


def parse_records(records):
    """Yields (type, key, count, payload)."""
    offset = 0
    while offset < len(records):
        key, word = unpack("QQ", records, offset)
        kind, count = divmod(word, 1 << 56)
        payload_bytes = {DATA: 8 * count, SET_VOLUME: VOLUME_BYTES, BYPASS: count,
                         SNAPSHOTS: SNAPSHOT_BYTES * count, SET_HOST: HOST_BYTES}.get(kind, 0)
        yield kind, key, count, records[offset + 16:offset + 16 + payload_bytes]
        offset += 16 + payload_bytes


def split_key(key):
    """Gives the family, the block and the layer."""
    return key >> FAMILY_SHIFT, (key >> BLOCK_SHIFT) % FAMILY_BLOCKS, key % (1 << BLOCK_SHIFT)


class Layer:
    def __init__(self, parent, bereft):
        self.parent, self.bereft, self.entries, self.holes = parent, bereft, {}, []

    def punch(self, blocks):
        self.entries = {block: entry for block, entry in self.entries.items()
                        if block not in blocks}
        self.holes.append(blocks)

    def entry(self, block, doubtful):
        layer = self
        while layer and block not in layer.entries:
            if any(block in hole for hole in layer.holes):
                return MASK, 0
            if doubtful and layer.bereft:
                return LOST, 0
            layer = layer.parent
        return layer.entries[block] if layer else (MASK, 0)


class Pool:
    def __init__(self, paths):
        self.segments, self.layers, self.doubtful = {}, {}, []
        self.volumes, self.snapshots = {}, {}
        self.replayed = self.bypassed = self.blocks_from_cache = 0
        self.stripes = set()
        self.choose_root(paths)
        self.check_members()
        self.read_catalog()
        self.replay_log()

    def choose_root(self, paths):
        fds = {path: os.open(path, os.O_RDONLY) for path in paths}
        labels = {fd: read_label(path, fd) for path, fd in fds.items()}
        if len({label.pool for label in labels.values()}) > 1:
            raise Unreadable("the drives belong to several pools")
        newest = {label: max(read_roots(fd, label), key=root_rank, default=None)
                  for fd, label in labels.items()}
        roots = (root for label, root in newest.items() if root and is_data_drive(label, root))
        self.root = max(roots, key=root_rank, default=None)
        if not self.root or unpack("I", self.root, 128) != LIVE:
            raise Unreadable("the drives hold no live root")

        identities = {(member.drive, member.tag) for member in members_of(self.root)}
        self.drives = {label.drive: fd for fd, label in labels.items()
                       if (label.drive, label.tag) in identities}

    def check_members(self):
        absent = [member for member in members_of(self.root)
                  if member.drive not in self.drives or member.missed_until]
        out = [member for member in absent if member.role == DATA_ROLE and not member.vacant]
        former = [member for member in out if member.former_span != NO_FORMER_SPAN]
        parities, former_parities = unpack("I", self.root, 684), unpack("I", self.root, 748)
        if not (spans_can_spare(out, lambda member: member.span, parities) and
                spans_can_spare(former, lambda member: member.former_span, former_parities)):
            raise Unreadable("too many drives are absent")
        ssds = [member for member in absent if member.writes_back]
        if 0 < unpack("B", self.root, 4898) <= len(ssds) and not are_covered_together(ssds):
            raise Unreadable("the write-back cache is absent")

    def add_segment(self, data, offset):
        segment = Segment(self.drives, data, offset)
        self.segments[segment.id] = segment
        return segment

    def block(self, address, checksum):
        return self.segments[address >> 40].cell(
            address >> 32 & 0xff, address >> 8 & 0xffffff, address & 0xff, checksum)

    def add_layer(self, family, layer, parent, bereft=False):
        self.layers[family, layer] = Layer(self.layers.get((family, parent)), bereft)

    def layer_of(self, number):
        return self.layers[self.volumes[number].family, self.volumes[number].layer]

    def read_catalog(self):
        for index in range(8):
            self.add_segment(self.root, 1344 + 280 * index)
        blocks = divide_up(unpack("I", self.root, 772), BLOCK)
        index = b"".join(self.block(*unpack("QQ", self.root, 3584 + 16 * page))
                         for page in range(divide_up(blocks, 256)))
        catalog = b"".join(self.block(*unpack("QQ", index, 16 * block)) for block in range(blocks))
        if not catalog.startswith(b"LUNDCATA"):
            raise Unreadable("the root names no catalog")

        layers, sweeps, volumes, snapshots, hosts, ranges, segments = unpack("7I", catalog, 48)
        offset = 80
        for _ in range(layers):
            self.add_layer(*unpack("HHHH", catalog, offset))
            offset += 40
        offset += 16 * sweeps
        for _ in range(volumes):
            volume = parse_volume(catalog, offset)
            self.volumes[volume.number] = volume
            offset += VOLUME_BYTES
        for _ in range(snapshots):
            snapshot = parse_snapshot(catalog, offset)
            self.snapshots[snapshot.number] = snapshot
            offset += SNAPSHOT_BYTES
        offset += HOST_BYTES * hosts
        for _ in range(ranges):
            self.doubtful.append(range(*unpack("QQ", catalog, offset)))
            offset += 16
        for _ in range(segments):
            offset += 16 + 24 + 8 * len(self.add_segment(catalog, offset + 16).columns)

        address, checksum, self.map_height = unpack("QQI", catalog, 8)
        if self.map_height:
            self.read_map(address, checksum, self.map_height - 1)

    def read_map(self, address, checksum, level):
        page = self.block(address, checksum)
        if unpack("8sI", page) != (b"LUNDPAGE", level):
            raise Unreadable(f"address {address:#x} holds no page of level {level}")
        for key, *entry in struct.iter_unpack("<QQQ", page[16:16 + 24 * unpack("I", page, 12)]):
            if level:
                self.read_map(*entry, level - 1)
            else:
                family, block, layer = split_key(key)
                self.layers[family, layer].entries[block] = entry[0] & ~ENTRY_FLAGS, entry[1]

    def log_commits(self):
        """Gives the valid headers of the log, and the sequence below which it was flushed."""
        first = (Segment(self.drives, self.root, offset) for offset in (776, 1056))
        commits = list(self.log_headers(*first, unpack("I", self.root, 768)))
        cut, resumed = unpack("Q", self.root, 4608), Segment(self.drives, self.root, 4616)
        if resumed.id:
            commits = [commit for commit in commits if commit.sequence < cut]
            commits += self.log_headers(resumed, Segment(self.drives, ZEROS, 0), 0)
        return commits, max([cut, *(commit.flushed for commit in commits)])

    def log_headers(self, segment, successor, row):
        """Yields every valid header from this place on, also those beyond a gap."""
        while segment.id:
            self.segments[segment.id] = segment
            gap = 0
            while segment.has_room_at(row) and gap < SEARCH_ROWS:
                commit = segment.commit_at(row)
                if commit:
                    yield commit
                    successor = commit.successor if commit.successor.id else successor
                    row, gap = segment.rows if commit.ends_segment else segment.row_after(commit), 0
                else:
                    row, gap = row + 1, gap + 1
            segment, successor, row = successor, Segment(self.drives, ZEROS, 0), 0

    def replay_log(self):
        commits, flushed = self.log_commits()
        sequence = unpack("Q", self.root, 760)
        for commit in commits:
            if commit.sequence != sequence:
                break
            if sequence >= flushed and not self.is_whole(commit):
                return
            self.apply(commit)
            sequence += 1
            self.replayed += 1
        if flushed > sequence:
            raise Unreadable(f"commit {sequence} was flushed, but its header is damaged")

    def written_blocks(self, commit):
        """Yields the entry for each block of a commit's data, in order."""
        skipped = commit.segment.header_cells
        addresses = commit.segment.commit_addresses(commit.row, skipped + commit.blocks)
        checksums = (checksum for kind, _, _, payload in parse_records(commit.records)
                     if kind == DATA for checksum, in struct.iter_unpack("<Q", payload))
        return zip(itertools.islice(addresses, skipped, None), checksums, strict=True)

    def bypassed_commit(self, key, payload):
        blocks, row = divmod(key, 1 << 32)
        return Commit(self.add_segment(payload, 0), row, blocks, records_of(bytes(48) + payload))

    def is_whole(self, commit):
        bypassed = [self.bypassed_commit(key, payload)
                    for kind, key, _, payload in parse_records(commit.records) if kind == BYPASS]
        try:
            return all(self.block(*entry) for part in [commit, *bypassed]
                       for entry in self.written_blocks(part))
        except Unreadable:
            return False

    def apply(self, commit):
        written = self.written_blocks(commit)
        for kind, key, count, payload in parse_records(commit.records):
            _, first, number = split_key(key)
            blocks = range(first, first + count)
            if kind == DATA:
                self.layer_of(number).entries.update(zip(blocks, written))
            elif kind == TRIM:
                self.layer_of(number).punch(blocks)
            elif kind == RESERVE:
                self.layer_of(number).entries.update(dict.fromkeys(blocks, (RESERVED, 0)))
            elif kind == SET_VOLUME:
                self.set_volume(parse_volume(payload, 0))
            elif kind == DESTROY:
                self.volumes.pop(key, None)
                self.snapshots = {number: snapshot for number, snapshot in self.snapshots.items()
                                  if key not in (number, snapshot.volume)}
            elif kind == SNAPSHOTS:
                for index in range(count):
                    self.take_snapshot(parse_snapshot(payload, SNAPSHOT_BYTES * index))
            elif kind == BYPASS:
                self.apply(self.bypassed_commit(key, payload))
                self.bypassed += 1
            elif kind != SET_HOST:
                raise Unreadable(f"commit {commit.sequence} has a record of type {kind}")

    def set_volume(self, volume):
        old = self.volumes.get(volume.number)
        self.volumes[volume.number] = volume
        if not old or old.layer != volume.layer:
            self.add_layer(volume.family, volume.layer, volume.parent)
            if volume.parent == NO_LAYER:
                self.layer_of(volume.number).punch(range(FAMILY_BLOCKS))
        elif old.size != volume.size:
            kept = divide_up(min(volume.size, old.size), BLOCK)
            self.layer_of(volume.number).punch(range(kept, FAMILY_BLOCKS))

    def take_snapshot(self, snapshot):
        volume = self.volumes[snapshot.volume]
        self.add_layer(volume.family, snapshot.layer, volume.layer)
        self.snapshots[snapshot.number] = snapshot._replace(layer=volume.layer)
        self.volumes[volume.number] = volume._replace(layer=snapshot.layer)

    def find_volume(self, name):
        named = {volume.name: volume for volume in self.volumes.values()}
        for snapshot in self.snapshots.values():
            of = self.volumes[snapshot.volume]
            named[f"{of.name}@{snapshot.name}"] = of._replace(size=snapshot.size,
                                                              layer=snapshot.layer)
        if name not in named:
            raise Unreadable(f"the pool has no volume {name}")
        return named[name]

    def copy_volume(self, name, output):
        volume = self.find_volume(name)
        layer = self.layers[volume.family, volume.layer]
        if int.from_bytes(self.root[133:136], "little"):
            raise Unreadable("the pool is encrypted")
        for block in range(divide_up(volume.size, BLOCK)):
            key = (volume.family << FAMILY_SHIFT) + (block << BLOCK_SHIFT)
            address, checksum = layer.entry(block, any(key in keys for keys in self.doubtful))
            if address == LOST:
                raise Unreadable(f"block {block} of {name} is lost")
            if address not in (RESERVED, MASK):
                output.seek(block * BLOCK)
                output.write(self.block(address, checksum))
                segment = self.segments[address >> 40]
                self.blocks_from_cache += segment.kind == CACHE_KIND
                self.stripes.add(f"{segment.k}+{segment.m}")
        output.truncate(volume.size)

    def describe(self):
        share, discards, scrub_days = unpack("HHI", self.root, 4912)
        return {
            "map_height": self.map_height,
            "replayed_commits": self.replayed,
            "bypassed_commits": self.bypassed,
            "blocks_from_cache": self.blocks_from_cache,
            "stripes": " ".join(sorted(self.stripes)),
            "rebuild_share": share,
            "scrub_days": scrub_days,
            "discard": "on" if discards else "off",
            "tasks": {name: TASK_STATES[unpack("I", self.root, 4952 + 48 * index + 40)]
                      for index, name in enumerate(TASKS)},
            "paths": [member.path.rstrip(b"\0").decode(errors="replace")
                      for member in members_of(self.root)],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volume", help="its name, without the pool's")
    parser.add_argument("output", help="a new file for its contents")
    parser.add_argument("drives", nargs="+")
    arguments = parser.parse_args()
    try:
        pool = Pool(arguments.drives)
        with open(arguments.output, "xb") as output:
            pool.copy_volume(arguments.volume, output)
    except (Unreadable, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
    print(json.dumps(pool.describe()))


if __name__ == "__main__":
    main()
