// The results, as payload.py writes them and data.js links them up, and what the modules exchange.

type Falsy = null | undefined | false | "" | 0;
type Content = Node | string | number | Falsy | Content[];
type Knob = [name: string, value: string | number | boolean];
type Setup = [name: string, version: string][];
/** JSON as it was parsed, or what plotly.js takes and gives: it comes with no types. */
type Plain = ReturnType<JSON["parse"]>;
type Verdict = "same" | "lower" | "higher" | "inconclusive";
type Settings = Record<string, string | null>;

interface Site {
  asv_link: string | null;
  warnings: string[];
  chunk: { tracks: number; commits: number };
  units: Record<string, [scale: number, symbol: string][]>;
  metrics: Metric[];
  choices: string[];
  own_axes: string[];
  features: string[];
  /** For a case that lacks a figure on either side, by such keys as "ok to absent". */
  status_verdicts: Record<string, string>;
  /** What a time's margins grow by between two machines. */
  other_card: number;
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
}

interface Machine {
  index: number;
  name: string;
  /** Why the latest commit lacks results, if it does. */
  gap: string;
  commits: Commit[];
  /** The commits that are on the branch, which come first. */
  branch: Commit[];
  tracks: Track[];
  changes: Change[];
  findings: Finding[];
  standings: Record<StandingKind, StoredStanding[]>;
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
  ceilings: Record<string, Ceilings | undefined>;
}

interface Case {
  impl: string;
  device: "cuda" | "cpu";
  pass_: string;
  dtype: string;
  /** A user's operator has none of these five. */
  batch: number;
  heads: number;
  seq_len: number;
  kv_len: number;
  head_dim: number;
  op: string;
  choices: Record<string, string | number | boolean | undefined>;
  knobs: Knob[];
  features: Record<string, string | undefined>;
  problem: string;
  title: string;
  family: string;
  traits: string[];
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
  is_current: boolean;
  /** Its last two results on the branch. */
  recent: Stored | null;
  latest: Point | null;
  /** By column: the ratio below which two single results cannot be told apart. */
  noise: Record<string, number>;
  is_noisy: boolean;
  has_history: boolean;
  /** Why its latest result is compared with no other, if it is not. */
  uncompared: string | null;
  changes: Change[];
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
  basis: (string | number | null)[];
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

/** One figure stands for a whole column of it. */
type Values = (number | null)[] | number | null;

/** Some of a track's results, column by column. */
interface Stored {
  commits: number[];
  facts: number[];
  distinct_facts: Facts[];
  figures: Record<string, Values>;
  margins: Record<string, Values[]>;
  kernel_seconds: (number | null)[][] | null;
}

/** One result. A figure that it lacks is NaN. */
interface Point extends Facts {
  track: Track;
  commit: Commit;
  case: Case | null;
  is_old?: boolean;
  figures: Record<string, number>;
  /** `near`, `under` and `over` as shares of the figure, and `pace`: see verdict/unpaired.py. */
  margins(column: string): number[];
  kernel_seconds: (number | null)[];
}

type CasePoint = Point & { case: Case };

interface Change {
  track: Track;
  kind: "step" | "creep";
  base: Commit;
  commit: Commit;
  end: Commit;
  cause: "code" | "environment";
  ratio: number | null;
  worse: boolean | null;
  confirmed: boolean;
  /** The range of commits, unless one alone is to blame. */
  whereabouts: string;
  notes: string[];
  /** By metric. The first is the one that was measured, and the others are rates. */
  readings: Record<string, { before: number; after: number; text: string }>;
}

interface Finding extends Pick<Change, "end" | "whereabouts"> {
  id: string;
  kind: "failing" | "worse" | "upgrade" | "unconfirmed" | "excused" | "better" | "over";
  title: string;
  metric: string;
  tracks: Track[];
  base?: Commit;
  details: string[];
  bisect: string | null;
}

type StandingKind = "contests" | "searches" | "precisions" | "inputs";
type StoredDuel = [one: number, other: number, verdict: Verdict | null];

interface StoredStanding {
  commit: number;
  sweep?: string;
  tracks: number[];
  ours?: number[];
  duels: StoredDuel[];
  baseline?: StoredDuel[];
}

/** Results of one commit that are set against each other, the fastest first. */
interface Standing {
  sweep: string;
  points: CasePoint[];
  ours: CasePoint[];
  duels: Duel[];
  baseline: Duel[];
}

/** How the time of `one` stands to that of `other`. There is no verdict if either has none. */
interface Duel {
  one: CasePoint;
  other: CasePoint;
  ratio: number;
  verdict: Verdict | null;
}

/** One step of a model: see core/steps.py. */
interface Step {
  sweep: string;
  model: string;
  workload: string;
  family: string;
  context: number;
  kinds: LayerKind[];
  left_out: string[];
  totals: Total[];
}

interface LayerKind {
  name: string;
  layers: number;
  cache_bytes: number;
}

/** A step at one commit. Its parts are in the order of the step's kinds. */
interface Total {
  commit: number;
  tracks: number[];
  seconds: number | null;
  torch_seconds: number | null;
  parts: { track: number | null; seconds: number | null }[];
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
  commit?: Commit;
  /** Their results at the chosen commit, or else their latest. */
  points: CasePoint[];
}

interface Column<Row> {
  title: string;
  /** What sorts and exports. */
  value(row: Row): string | number | boolean | null | undefined;
  /** What is drawn, if that differs. */
  show?(row: Row): Content;
  kind?: "number" | "wide";
  unit?: string;
  only?: "page" | "csv";
}

type Sheet = ReturnType<Column<never>["value"]>[][];

interface Look {
  color: string;
  symbol: string;
  dashed?: boolean;
}

/** The points of an implementation with one setting of its knobs. */
interface Variant<P> extends Look {
  name: string;
  points: P[];
}

interface Plot {
  data: Plain[];
  layout: Plain;
}

interface Figure {
  title: string;
  subtitle: string;
  /** The results that it shows, which a saved picture names. */
  points: Point[];
  /** Them, as CSV. */
  sheet(): Sheet;
  plot(): Plot;
  height?: number;
  onpick?(point: Plain): void;
}
