// The parts of a card above its output.

import { Button } from '@jupyterlab/ui-components';
import React from 'react';

import { IJob, INode, ISweep } from '../api';
import { Chart, State } from '../components';
import { isOver, stateName, stateNames, toneOf } from '../states';
import { trans } from '../translation';
import { formatDuration, formatSize } from '../views';

const MAX_CHARTS = 16;
const TABLE_ROWS = 50; // as the server pages it

export function Heading({ job }: { job: IJob }): JSX.Element {
  const facts = [
    job.id,
    job.slurm_id && trans.__('Slurm job %1', job.slurm_id),
    job.tasks > 1 && trans._n('%1 task', '%1 tasks', job.tasks),
    job.resources,
    job.nodes && trans.__('on %1', job.nodes)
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
  return (
    <div className={job.never || job.idle ? 'gpulab-problem' : 'gpulab-message'}>
      {`${job.message} ${expected}`.trim() || null}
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

export function Sweep(props: {
  sweep: ISweep;
  tasks: number;
  task: number | null;
  onTask: (task: number | null) => void;
  onRow: (first: number) => void;
}): JSX.Element {
  const { sweep, tasks } = props;
  const { pending = 0, running = 0, unknown = 0 } = sweep.counts;
  const ended = tasks - pending - running - unknown;
  const progress = trans.__('%1 of %2 tasks have ended', ended, tasks);
  const order = Object.keys(stateNames(trans));
  const shares = [...order.slice(2), 'running', 'pending'].filter(state => sweep.counts[state]);
  const first = sweep.rows[0]?.task ?? 0;
  const pager = (label: string, row: number) => (
    <Button
      minimal
      className="gpulab-button"
      aria-disabled={row < 0 || row >= tasks}
      onClick={() => row >= 0 && row < tasks && props.onRow(row)}
    >
      {label}
    </Button>
  );
  return (
    <>
      <div
        className="gpulab-shares"
        role="progressbar"
        aria-label={progress}
        aria-valuenow={ended}
        aria-valuemax={tasks}
      >
        {shares.map(state => (
          <div
            key={state}
            data-tone={state === 'pending' ? undefined : toneOf({ state })}
            style={{ flexGrow: sweep.counts[state] }}
            title={`${stateName({ state }, trans)}: ${sweep.counts[state]}`}
          />
        ))}
      </div>
      <div className="gpulab-scroll">
        <table className="gpulab-table" aria-label={trans.__('Tasks')}>
          <thead>
            <tr>
              {[trans.__('Task'), trans.__('State'), ...sweep.columns].map((name, n) => (
                <th key={n} scope="col">
                  {name}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {sweep.rows.map(row => (
              <tr key={row.task} className={row.task === props.task ? 'gpulab-chosen' : ''}>
                <th scope="row">
                  <button
                    className="gpulab-link"
                    aria-pressed={row.task === props.task}
                    aria-label={trans.__('Show task %1', row.task)}
                    title={trans.__('Show task %1', row.task)}
                    onClick={() => props.onTask(row.task === props.task ? null : row.task)}
                  >
                    {row.task}
                  </button>
                </th>
                <td>
                  <State job={row} />
                </td>
                {row.cells.map((text, n) => (
                  <td key={n}>{text}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {tasks > TABLE_ROWS && (
        <div className="gpulab-actions">
          {pager(trans.__('Previous tasks'), first - TABLE_ROWS)}
          {pager(trans.__('Next tasks'), first + TABLE_ROWS)}
        </div>
      )}
    </>
  );
}
