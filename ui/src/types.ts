// The documents of src/stepwell/server/routes/inspector.py.

export type Summary = {
  id: string;
  status: string;
  graph: string;
  metadata: Record<string, unknown>;
  created: number;
  updated: number;
  due?: number | null;
};

export type Step = {
  seq: number;
  id: string;
  step: number;
  at: number;
  parent?: number;
  source?: "input" | "update" | "fork" | "migration" | "unfinished";
  ns?: string;
  under?: number;
  nodes?: string[];
  finished?: string[];
  next?: string[];
  routes?: Record<string, string[]>;
  reason?: string;
  fields?: string[];
  seconds?: number;
  tokens?: number;
  cost?: number;
  retries?: number;
  failures?: { node: string; error: string }[];
  answerers?: string[];
  actor?: string;
};

export type Brief = { id: string; node: string; due: number | null; summary: string };

export type Timeline = Summary & {
  epoch: string;
  seq: number;
  head: number;
  steps: Step[];
  unfinished: Step[];
  questions: Brief[];
  served: string | null;
  run?: string;
  error?: string;
};

export type Path = (string | number)[];

export type Outline = {
  kind: "text" | "literal" | "list" | "map";
  size: number;
  text?: string;
  items?: [string | number, Outline][];
};

export type Answered = { actor: string | null; at: number; isLate?: boolean };

export type Details = {
  chats: string[];
  reasons: Record<string, unknown>[];
  answers: (Answered & { question: Outline; value: Outline })[];
};

export type Question = Partial<Brief> & {
  value: Outline;
  isOpen: boolean;
  schema?: Schema | null;
  answered?: Answered | null;
  served: string | null;
};

export type Shape = {
  name: string;
  nodes: { name: string; undo?: boolean; added?: boolean; subgraph?: Shape }[];
  edges: {
    source: string;
    target: string;
    conditional?: boolean;
    implied?: boolean;
    label?: string;
  }[];
};

export type Schema = Record<string, any>;

export type Forms = {
  input_schema: Schema | null;
  context_schema: Schema | null;
  reduces: Record<string, boolean>;
  secrets: string[];
};

export type Message = {
  id: string;
  role: string;
  name?: string;
  text: string;
  isCut?: boolean;
  isError?: boolean;
  calls?: { name: string; args: unknown }[];
  tokens?: number | null;
};
