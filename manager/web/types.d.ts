// The results of docs/control.md and docs/api.md, as far as the console uses them.

type Arguments = Record<string, string | number | boolean | string[]>;
type Child = Node | string | number | false | null | undefined | Child[];

interface Point { iops: number | null; bandwidth: number | null; latency_us: number | null }
interface Controller { name: string; pid: number; state: string }
interface Drive {
  id: number; path: string; serial: string; model: string | null; role: string; state: string;
  trouble: string | null; leaving: boolean; span: number; size_bytes: number; read_errors: number;
  write_errors: number; checksum_errors: number; now: Point; domain: string | null;
  smart: { health: string | null; temperature_celsius: number | null } | null;
}
interface Task {
  kind: string; state: string; done_bytes: number; total_bytes: number; seconds_left: number | null;
  note: string | null;
}
interface PoolCache {
  mode: string; hits: number; misses: number; usable_bytes: number; used_bytes: number;
  dirty_bytes: number;
}
interface Exposure { domains: string[]; exposed_domains: string[]; survives_domain_loss: boolean }
interface Pool extends Exposure {
  name: string; controller: string; state: string; reason: string | null; level: string;
  spans: number; survives_drives: number; usable_bytes: number; used_bytes: number;
  lost_blocks: number; locked: boolean; volume_count: number; drives: Drive[]; tasks: Task[];
  cache: PoolCache | null; now: Point;
}
interface Limits { min_iops: number; max_iops: number; burst_iops: number; max_bandwidth: number }
interface BriefVolume extends Limits { name: string; size_bytes: number; used_bytes: number; now: Point }
interface Volume extends Limits {
  name: string; size_bytes: number; used_bytes: number; thick: boolean; device: string | null;
  users: string[]; grants: { host: string; access: string }[];
}
interface Snapshot { name: string; created_at: number; used_bytes: number }
interface Host { name: string; addresses: string[]; grants: { volume: string }[] }
interface Happening { time: number; severity: string; message: string; count?: number }
interface Finding { message: string; command: string }
interface Token { name: string; role: string; created_at: number; created_by: string | null }
interface Overview {
  host: string; user: string; role: string; trouble: string | null; controllers: Controller[];
  pools: Pool[]; alerts: Happening[];
  channels: { name: string; waiting: number; trouble: string | null }[];
}
interface Rates {
  first_at: number; step_seconds: number; iops: (number | null)[]; bandwidth: (number | null)[];
  latency_us: (number | null)[];
}

interface Schema { type: string | string[]; description: string; enum?: string[]; format?: string }
interface BodySchema { properties: Record<string, Schema>; required: string[] }
interface Description {
  paths: Record<string, {
    post: { summary: string; requestBody: { content: Record<string, { schema: BodySchema }> } };
  }>;
}

/** A change that a button offers. `shown` are the fields that are not folded away. */
interface Action { operation: string; fixed?: Arguments; initial?: Arguments; shown?: string[] }

/** What a page is drawn from. `input` has the values of its own controls. */
interface Scene { overview: Overview; names: string[]; input: Record<string, string> }

declare class Chart {
  constructor(canvas: HTMLCanvasElement, configuration: object);
  data: { datasets: object[] };
  options: { scales: { x: { min: number; max: number }; y: { ticks: { stepSize: number } } } };
  update(): void;
  destroy(): void;
}
