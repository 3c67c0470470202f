// The results, as payload.py writes them and data.js links them up, and what the modules exchange.

type Falsy = null | undefined | false | "" | 0;
type Content = Node | string | number | Falsy | Content[];
type Knob = [name: string, value: string | number | boolean];
type Setup = [name: string, version: string][];
type Settings = Record<string, string | null>;

interface Site {
  asv_link: string | null;
  warnings: string[];
  chunk: { tracks: number; commits: number };
  units: Record<string, [scale: number, symbol: string][]>;
  metrics: Metric[];
  features: string[];
  machines: Machine[];
}

interface Metric {
  name: string;
  label: string;
  unit: string;
  words: [fall: string, rise: string];
  better: "lower" | "higher" | null;
  followed: boolean;
  /** The series whose change points and noise apply. */
  column: string;
  /** A difference that never matters, in its unit. */
  slack: number;
}

interface Machine {
  index: number;
  name: string;
  ceilings: Record<string, Ceilings | undefined>;
  /** Why the latest commit lacks results, if it does. */
  gap: string;
  commits: Commit[];
  /** The commits that are on the branch, which come first. */
  branch: Commit[];
  tracks: Track[];
  changes: Change[];
  failures: Failure[];
}

interface Ceilings {
  bytes_per_second: number;
  flops_per_second: Record<string, number>;
}

interface Commit {
  index: number;
  hash: string;
  short: string;
  subject: string;
  date: number;
  url: string | null;
  on_branch: boolean;
}

interface Case {
  impl: string;
  device: "cuda" | "cpu";
  pass_: string;
  dtype: string;
  batch: number;
  heads: number;
  seq_len: number;
  kv_len: number;
  head_dim: number;
  causal: boolean;
  knobs: Knob[];
  features: Record<string, string | undefined>;
  problem: string;
  title: string;
  family: string;
  on_any_inputs: { problem: string; title: string };
}

/** One case on one machine. A plain asv benchmark has no `case`, and a unit of its own. */
interface Track extends Pick<Metric, "unit" | "words" | "better"> {
  index: number;
  machine: Machine;
  name: string;
  sweep: string;
  id: string;
  case: Case | null;
  is_peer: boolean;
  is_baseline: boolean;
  is_current: boolean;
  /** Its last two results on the branch. */
  recent: Stored | null;
  latest: Point | null;
  resolution: Record<string, { ratio: number; floor: number; is_noisy: boolean }>;
  changes: Change[];
  failures: Failure[];
}

interface Kernel {
  name: string;
  registers: number | null;
  spills: number | null;
  shared_bytes: number | null;
  autotuned: string | null;
}

interface Facts {
  status: string;
  is_fault: boolean;
  reason: string | null;
  setup: Setup;
  timer: string | null;
  backend: string | null;
  dense_mask: boolean;
  disturbances: string[];
  concessions: string[];
  flops: number;
  bytes: number;
  bytes_source: "counters" | "model" | "minimum";
  l2_bytes: number | null;
  kernels: Kernel[];
  model: { hbm_bytes: number; requested_bytes?: number; executed_flops?: number } | null;
}

/** Some of a track's results, column by column. */
interface Stored {
  commits: number[];
  facts: number[];
  distinct_facts: Facts[];
  figures: Record<string, (number | null)[] | number | null>;
  kernel_seconds: (number | null)[][] | null;
}

/** One result. A figure that it lacks is NaN. */
interface Point extends Facts {
  track: Track;
  commit: Commit;
  case: Case | null;
  figures: Record<string, number>;
  kernel_seconds: (number | null)[];
}

type CasePoint = Point & { case: Case };

interface Incident {
  track: Track;
  commit: Commit;
  end: Commit;
  cause: "code" | "environment";
  open: boolean;
  is_regression: boolean;
  /** The range of commits, unless one alone is to blame. */
  whereabouts: string;
  notes: string[];
}

interface Change extends Incident {
  column: string;
  kind: "step" | "creep";
  base: Commit;
  ratio: number | null;
  worse: boolean | null;
  confirmed: boolean;
  is_in_doubt: boolean;
  /** By metric. The first is the one that was measured, and the others are rates. */
  readings: Record<string, { before: number; after: number; text: string }>;
}

interface Failure extends Incident {
  status: string;
  reason: string | null;
}

interface View {
  title: string;
  /** It gets a commit chooser, and `points`. */
  atCommit?: boolean;
  render(scene: Scene): Content | Promise<Content>;
}

interface Scene {
  machine: Machine;
  /** Those that have passed the filters. */
  tracks: Track[];
  /** Their results at the chosen commit, or else their latest. */
  points: CasePoint[];
  /** The same of every track, filtered or not. */
  everyPoint: CasePoint[];
}

interface Column<Row> {
  title: string;
  /** What sorts and exports. */
  value(row: Row): string | number | boolean | null | undefined;
  /** What is drawn, if that differs. */
  show?(row: Row): Content;
  kind?: "number" | "wide" | "bar";
  unit?: string;
  only?: "page" | "csv";
}

type Sheet = ReturnType<Column<never>["value"]>[][];

interface Look {
  color: string;
  symbol: string;
  dashed?: boolean;
}

interface Axis {
  title?: string;
  unit?: string;
  /** By default, if its values are far apart. */
  log?: boolean;
  range?: [number, number];
  ticks?: [at: number, label: string][];
}

/** A marker at (x, y), or a `box`. A `y` of NaN is a gap, or a cross under the plot if `failed`. */
interface Mark extends Partial<Look> {
  x: number;
  y: number;
  box?: [x0: number, x1: number, y0: number, y1: number];
  band?: [number, number] | null;
  failed?: boolean;
  hollow?: boolean;
  size?: number;
  label?: { lines: string[]; place: "above" | "below" | "after" | "inside"; color?: string };
  /** The lines that a pointer brings up. */
  tip?(): (string | Falsy)[];
}

interface Series extends Look {
  /** Those of one name share an entry in the legend. */
  name: string;
  /** What tells apart those of one name. */
  role?: string;
  style: "line" | "markers" | "both" | "boxes";
  marks: Mark[];
}

interface Figure {
  title: string;
  subtitle: string;
  /** The results that it shows, which a saved picture names. */
  points: Point[];
  /** Them, as CSV. */
  sheet(): Sheet;
  x: Axis;
  y: Axis;
  series: Series[];
  rules?: { x: number; label?: string; color?: string; tip?: string[] }[];
  height?: number;
  hideLegend?: boolean;
  zooms?: boolean;
  onpick?(mark: Mark): void;
}
