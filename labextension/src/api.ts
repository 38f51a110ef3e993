// The server's routes and what they answer. docs/server.md describes them.

import { URLExt } from '@jupyterlab/coreutils';
import { IMimeBundle, IOutput } from '@jupyterlab/nbformat';
import { ServerConnection } from '@jupyterlab/services';

import type { ICharts } from './card/curves';
import { isOver } from './states';
import { trans } from './translation';
import { Series } from './views';

export interface IJob {
  id: string;
  slurm_id: string | null;
  name: string;
  /** Null if its records are damaged. */
  kind: string | null;
  state: string;
  message: string;
  never: boolean;
  idle: boolean;
  estimate: number | null;
  resources: string;
  nodes: string;
  tasks: number;
  ranks: number;
  tensorboard: boolean;
  created: number | null;
  seconds: number | null;
  limit: number | null;
  size: number | null;
  origin?: { notebook: string; cell: string } | null;
  has_variables?: boolean;
  shards: number;
  /** Its usual resources as they would be typed, by their options' names. */
  request?: Record<string, string>;
  checksums?: { cell: number | null; code: number | null };
  interruptible?: boolean;
  stopping?: boolean;
  /** The work that `pull()` gives of a job that did not complete. */
  kept?: { time: number; place: string } | null;
  /** A sentence on where it was when it was stopped. */
  reached?: string;
  has_frames?: boolean;
  has_unfinished?: boolean;
  /** Of a whole notebook: a sentence on the cell that it has reached, and its copy's path. */
  cell?: string;
  copy?: string;
  /** It has a graphical session. */
  desktop?: boolean;
  /** The id of the held allocation that it runs in. */
  allocation?: string | null;
  /** Of an allocation: the name of the notebook that it belongs to. */
  owner?: string | null;
  /** That notebook's path on this server, and its kernel's id. */
  holder?: { notebook: string | null; kernel: string | null };
  workers?: IWorkers | null;
}

/** An allocation's live workers. */
export interface IWorkers {
  id: string;
  ranks: number;
  state: 'starting' | 'idle' | 'busy' | 'storing' | 'ended';
}

export interface IDetail extends IJob {
  source?: string;
  argv?: string[];
  script?: string;
  log?: string;
  folder?: string;
  cwd?: string;
  template?: string | null;
  fields?: Record<string, unknown>;
}

export interface IWrittenFile {
  /** The job's working folder, or its own. */
  place: 'work' | 'job';
  name: string;
  size: number;
  modified: number;
  /** Null if Lab's file browser does not reach it. */
  path: string | null;
}

export interface INode {
  node: string;
  task?: number;
  gpus: {
    name: string;
    utilisation: number | null;
    memory: number | null;
    memory_total: number | null;
  }[];
  history: { time: number[]; gpus: Record<'utilisation' | 'memory', Series>[] };
}

export interface ISweep {
  /** A search's best trial so far. */
  best?: { task: number; text: string };
  counts: Record<string, number>;
  columns: string[];
  rows: { task: number; state: string; idle: boolean; cells: string[] }[];
}

export interface IViewRequest {
  id: string;
  task: number | null;
  rank: number | null;
  attempt: number;
  offset: number;
  row: number;
  /** The column that orders a sweep's table. Null for the tasks' own order. */
  sort: string | null;
  descending: boolean;
}

export interface IView {
  nodes?: INode[];
  curves?: ICharts;
  advice?: string;
  sweep?: ISweep;
  task?: IJob;
  output?: { outputs: IOutput[]; attempt: number; offset: number; cut: boolean; more: boolean };
  problem?: string;
}

export interface IStatus {
  time: number;
  jobs: Record<string, IJob | null>;
  newest: string;
  total: number;
  views: IView[];
  session: {
    utilisation: (number | null)[];
    seconds_left: number | null;
    defaults: string;
    profiles: Record<string, string>;
  };
}

export interface IPartition {
  name: string;
  default: boolean;
  seconds: number | null;
  gpus: Record<string, { total: number; free: number }>;
  cpus: { total: number; free: number };
  accounts: { name: string; default: boolean; qos: string[] }[];
}

export function isActive(job: IJob): boolean {
  return job.kind !== null && !isOver(job);
}

export function routeUrl(path: string): string {
  return URLExt.join(ServerConnection.makeSettings().baseUrl, 'gpulab/api/') + path;
}

/** Throws an Error whose message is fit to show. */
export async function request<T>(path: string, method = 'GET', body?: object): Promise<T> {
  const settings = ServerConnection.makeSettings();
  const init = { method, body: body && JSON.stringify(body) };
  const response = await ServerConnection.makeRequest(routeUrl(path), init, settings).catch(() => {
    throw new Error(trans.__('The Jupyter server does not answer. Your jobs go on without it.'));
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) {
    return answer;
  }
  if (response.status === 404 && !answer?.message) {
    throw new Error(
      trans.__(
        'The server extension is off, so jobs cannot be followed here. Run "%1" and restart JupyterLab.',
        'jupyter server extension enable jupyter_gpu_lab'
      )
    );
  }
  throw new Error(
    answer?.message || trans.__('The server answered with status %1.', response.status)
  );
}

/** A job's card as a notebook keeps it. */
export function fetchCard(id: string, withOutput: boolean): Promise<IMimeBundle> {
  return request(`jobs/${id}/card?output=${Number(withOutput)}`);
}
