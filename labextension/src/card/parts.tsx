// The parts of a card above its output.

import React from 'react';

import { inMinutes, secondsLeft, workersText } from '../allocations';
import { IJob, INode } from '../api';
import { Chart, State } from '../components';
import { isOver } from '../states';
import { trans } from '../translation';
import { formatDuration, formatSize } from '../views';

const MAX_CHARTS = 16;

export function Heading({ job }: { job: IJob }): JSX.Element {
  const facts = [
    job.id,
    job.slurm_id && trans.__('Slurm job %1', job.slurm_id),
    job.tasks > 1 && trans._n('%1 task', '%1 tasks', job.tasks),
    job.resources,
    job.nodes && trans.__('on %1', job.nodes),
    job.allocation && trans.__('in the allocation')
  ];
  return (
    <div className="gpulab-heading">
      <span role="status">
        <State job={job} />
      </span>
      <span className="gpulab-name">{job.name}</span>
      <span className="gpulab-muted">{facts.filter(Boolean).join(' · ')}</span>
    </div>
  );
}

/** The limit of a sweep is each task's, so it has no bar. */
export function Clock({ job }: { job: IJob }): JSX.Element | null {
  if (job.seconds === null) {
    return null;
  }
  const limit = job.tasks === 1 && job.limit;
  const elapsed = formatDuration(job.seconds);
  return (
    <div className="gpulab-clock">
      {limit && !isOver(job) && (
        <progress
          value={job.seconds}
          max={limit}
          aria-label={trans.__('Time used')}
          data-tone={job.seconds > 0.9 * limit ? 'pending' : 'running'}
        />
      )}
      {limit ? trans.__('%1 of %2', elapsed, formatDuration(limit)) : elapsed}
    </div>
  );
}

/** `now` is by the server's clock, as the estimate is. */
export function Explanation({ job, now }: { job: IJob; now: number }): JSX.Element {
  const wait = job.state === 'pending' && !job.never ? (job.estimate ?? 0) - now : 0;
  const expected =
    wait > 1 ? trans.__('Slurm expects it to start in %1.', formatDuration(wait)) : '';
  const shared =
    job.shards > 0 && !isOver(job)
      ? trans.__(
          "This job shares its GPU. The readings include other jobs' work, and no GPU memory is set aside for it."
        )
      : '';
  return (
    <div className={job.never || job.idle ? 'gpulab-problem' : 'gpulab-message'}>
      {[job.message, expected, shared].filter(Boolean).join(' ') || null}
    </div>
  );
}

function keptText({ time, place }: NonNullable<IJob['kept']>): string {
  const when = new Date(time * 1000).toLocaleString(undefined, {
    dateStyle: 'medium',
    timeStyle: 'medium'
  });
  return place
    ? trans.__('Its variables were kept as of %1, at %2.', when, place)
    : trans.__('Its variables were kept as of %1.', when);
}

/** How far a job got that did not complete, what is left of it, and how to look into it. */
export function Progress({ job }: { job: IJob }): JSX.Element {
  const hint = (text: string, command: string) => (
    <span className="gpulab-muted">
      {text} <code>{`%jobs ${command} ${job.id}`}</code>
    </span>
  );
  return (
    <>
      {job.cell && <div>{job.cell}</div>}
      {job.stopping && <div>{trans.__('Stopping…')}</div>}
      {job.kept && <div>{keptText(job.kept)}</div>}
      {job.reached && (
        <div>
          <div>{job.reached}</div>
          {hint(trans.__('To see where each rank was:'), 'stack')}
        </div>
      )}
      {job.has_frames && <div>{hint(trans.__('To debug it:'), 'debug')}</div>}
    </>
  );
}

function nextStepIn({ workers }: IJob): [hint: string, command: string] {
  if (!workers) {
    return [trans.__('To keep variables here between cells:'), '%%submit --live'];
  }
  return workers.state === 'ended'
    ? [trans.__('Its live workers have ended. For new ones:'), '%alloc restart']
    : [trans.__('To fetch their variables:'), '%alloc pull NAMES'];
}

/** Whose a held allocation is, how long it lasts, and what runs in it. */
export function Holding({ job, inside }: { job: IJob; inside: IJob[] }): JSX.Element | null {
  if (job.kind !== 'allocation' || isOver(job)) {
    return null;
  }
  const left = secondsLeft(job);
  const [hint, command] = nextStepIn(job);
  const facts = [
    job.owner && trans.__('Held by %1', job.owner),
    left !== null && trans.__('%1 left', inMinutes(left)),
    workersText(job),
    inside.length > 0 && trans._n('%1 job', '%1 jobs', inside.length)
  ];
  return (
    <div>
      <div>{facts.filter(Boolean).join(' · ')}</div>
      <span className="gpulab-muted">
        {hint} <code>{command}</code>
      </span>
    </div>
  );
}

export function GpuCharts({ nodes, live }: { nodes: INode[]; live: boolean }): JSX.Element | null {
  // One reading makes no line.
  const drawn = nodes.filter(node => live || node.history.time.length > 1);
  const all = drawn.flatMap(node => node.gpus.map((gpu, number) => ({ node, gpu, number })));
  const tiles = all.slice(0, MAX_CHARTS).map(({ node, gpu, number }, key) => {
    const place = node.task === undefined ? node.node : trans.__('Task %1', node.task);
    const name = `${nodes.length > 1 ? `${place} · ` : ''}${trans.__('GPU %1', number)}`;
    const readings = [
      gpu.utilisation === null ? trans.__('n/a') : `${Math.round(gpu.utilisation)}%`,
      gpu.memory !== null && formatSize(gpu.memory)
    ];
    return (
      <div key={key} title={gpu.name}>
        <div className="gpulab-head">
          <span className="gpulab-muted">{name}</span>
          {live && <span>{readings.filter(Boolean).join(' · ')}</span>}
        </div>
        <Chart
          times={node.history.time}
          series={node.history.gpus[number].utilisation}
          top={100}
          label={trans.__('Utilisation of %1', name)}
        />
      </div>
    );
  });
  const others = all.length - tiles.length;
  return tiles.length ? (
    <div className="gpulab-tiles">
      {tiles}
      {others > 0 && (
        <div className="gpulab-muted">{trans.__('%1 more in the sidebar', others)}</div>
      )}
    </div>
  ) : null;
}
