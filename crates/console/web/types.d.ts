// What each question gives, and what the page is built from.

/** What is not there is left out, so that `condition && element` can stand in a list. */
export type Content = Node | string | false | null | undefined | Content[];

export interface View {
  title: string;
  content: Content;
}

export interface Series {
  label: string;
  values: (number | null)[];
  style: "measured" | "today" | "advised";
}

export type Resource = "cpu" | "memory" | "gpu";
/** In cores, GiB and cards. */
export type Amounts = Record<Resource, number>;
/** The page of each name that occurs in an answer's sentences. */
export type Links = Record<string, string[]>;
export type Flags = Record<"cluster" | "input" | "config" | "prices" | "prometheus" | "history", string[]>;

interface Named {
  namespace: string;
  name: string;
}

interface Found<Row> {
  total: number;
  rows: Row[];
}

export interface Overview {
  isLive: boolean;
  ageSeconds: number;
  refreshFailure: string | null;
  takenAt: string | null;
  release: string;
  namespace: string | null;
  warnings: string[];
  hidden: string[];
  lacksNodes: boolean;
  hasGaps: boolean;
  flags: Flags;
}

export interface Tile {
  name: string;
  zone: string;
  pool: string;
  taints: string[];
  isVirtual: boolean;
  unhealthyCards: number;
  size: Amounts;
  requested: Amounts;
}

export interface Card {
  id: string;
  model: string;
  isHealthy: boolean;
  isOpen: boolean;
  memory: [used: number, total: number];
  cores: [used: number, total: number];
  hasMemoryInMib: boolean;
  pods: [string, string][];
}

export interface NodeDetail {
  tile: Tile;
  labels: Record<string, string>;
  cards: Card[];
  pods: (Named & Amounts)[];
  podsOfOtherNamespaces: number;
}

export interface PodRow extends Named {
  isForeseen: boolean;
  node: string;
  cause: number | null;
}

export interface Causes {
  causes: { title: string; count: number; isStuck: boolean; needsAttention: boolean; example: [string, string] }[];
  gangs: (Named & { minMembers: number | null; running: number; pending: number; message: string | null })[];
  links: Links;
}

export interface ExplainedNode {
  name: string;
  feasible: boolean;
  total?: number;
  scores?: Record<string, number>;
  failures?: { detail: string; reason: string }[];
}

export interface ExplainedPod {
  summary: string;
  message?: string;
  notes?: string[];
  feasibleNodes: number;
  causes?: { plugin: string; cause: string; count: number; firstCount: number }[];
  fixes?: { changes: string[]; node: string }[];
  nodes: ExplainedNode[];
}

export interface ExplainedGroup {
  summary: string;
  notes?: string[];
  running?: { name: string; node: string }[];
  fitting?: { name: string; node: string }[];
  causes?: { cause: string; count: number }[];
  fixes?: { changes: string[]; moves?: (Named & { from: string; to: string })[] }[];
}

export interface Workload extends Named {
  kind: string;
  state: "stuck" | "heldBack" | "onItsWay" | "unknown" | "complete";
  wanted: number;
  running: number;
  updated: number;
  old: number;
  pending: number;
  message: string | null;
}

export interface Finding {
  rule: string;
  severity: string;
  kind: string;
  namespace?: string;
  name: string;
  message: string;
  fix: string;
}

export interface Audit {
  findings: Finding[];
  pools: Record<string, { nodes: number; nodesUsed: number; allocatable: Amounts; idle: Amounts; stranded: Amounts }>;
  links: Links;
}

interface Advice extends Named {
  kind: string;
  container: string;
  current: { cpuMillis?: number; memoryBytes?: number };
  recommended?: { cpuMillis?: number; memoryBytes?: number } | null;
  reason: string;
  risks: { message: string }[];
  notes?: string[];
  freedPerMonth: number;
}

export interface Usage {
  period: { start: string; end: string };
  containers: { advice: Advice; curves: (number | null)[][] | null }[];
}

interface Cost {
  total: { perMonth: number };
  priceSources: { estimate?: number };
  lines: { name: string; pods: number; cpuCores: number; memoryGib: number; gpus: number; perMonth: number }[];
}

export interface Trend {
  days: string[];
  total: { cost: (number | null)[]; forecast: { expected: number; low: number; high: number } | null };
  movers: { name: string; perDay: number }[];
}

export interface Bill {
  perMonth: number;
  nodes: { pool: string; type: string; zone: string; spot: boolean; count: number; perMonth: number }[];
}

interface Plan {
  current: Bill;
  plan: Bill;
  saving: { perMonth: number };
  proof: { pods: number; orders: number; mostPending: number; exposed: unknown[] };
  kept: unknown[];
  leftOut: unknown[];
  gaps: unknown[];
  assumptions: string[];
}

export interface Action {
  title: string;
  /** The labels of its fields. */
  target: string;
  count?: string;
  words: (target: string, count: string) => string[];
}

export interface Move extends Named {
  from: string | null;
  to: string | null;
  isHarmless: boolean;
  message: string | null;
}

interface Moves {
  interruptions?: string[];
  harmed: number;
  total: number;
  moves: Move[];
  notes: string[];
  warnings: string[];
  hasGaps: boolean;
  /** A drain has none. */
  pending?: { before: number; after: number };
  links: Links;
}

export interface Controls {
  profile: string;
  weights: Record<string, number>;
  strategy: string;
  zoneRecommendation: boolean;
}

export interface Summary {
  scheduled: number;
  pending: number;
  evicted: number;
  nodesUsed: number;
  utilization: Amounts;
  zones: Record<string, { pods: number; cpu: number }>;
}

export interface Answers {
  overview: Overview;
  refresh: Overview;
  search: Partial<Record<"node" | "workload" | "group", Found<{ page: string[]; detail: string }>>>;
  nodes: Tile[];
  node: NodeDetail;
  causes: Causes;
  pods: Found<PodRow>;
  pod: {
    pod: ExplainedPod;
    nodes: number;
    owner: [string, string, string] | null;
    gang: string | null;
    isAtRest: boolean;
    links: Links;
  };
  group: { groups: ExplainedGroup[]; links: Links };
  workloads: { workloads: Workload[]; links: Links };
  workload: { workload: Workload; findings: Finding[]; isInInput: boolean; links: Links };
  audit: Audit;
  cost: Record<"namespace" | "pool", Cost>;
  trend: Trend;
  sizing: { atRisk: Advice[]; freedByWorkload: Record<string, number> };
  usage: Usage;
  plan: { plan: Plan; isRightSized: boolean };
  "what-if": Moves;
  controls: Controls[];
  tune: { before: Summary; after: Summary; file: string };
}
