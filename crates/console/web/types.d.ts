// What each question takes and gives.

export type Resource = "cpu" | "memory" | "gpu";
export type Amounts = Record<Resource, number>;

export interface Overview {
  isLive: boolean;
  ageSeconds: number;
  release: string;
  warnings: string[];
}

export interface Tile {
  name: string;
  zone: string;
  pool: string;
  size: Amounts;
  requested: Amounts;
  taints: string[];
}

export interface NodeDetail {
  tile: Tile;
  labels: Record<string, string>;
  cards: { id: string; model: string; taken: number }[];
  pods: { namespace: string; name: string; cpu: number; memory: number }[];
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

export interface Audit {
  findings: {
    rule: string;
    severity: string;
    kind: string;
    namespace?: string;
    name: string;
    message: string;
    fix: string;
  }[];
  pools: Record<string, { nodes: number; nodesUsed: number; allocatable: Amounts; idle: Amounts; stranded: Amounts }>;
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
  nodes: Tile[];
  node: NodeDetail;
  pending: { cause: string; count: number; pods: [string, string][] }[];
  pod: { pod: ExplainedPod; nodes: number };
  audit: Audit;
  controls: Controls[];
  tune: { before: Summary; after: Summary; file: string };
}
