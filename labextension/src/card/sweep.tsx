// A sweep's part of its card: how far it is, and a table of its tasks.

import { Button } from '@jupyterlab/ui-components';
import React from 'react';

import { ISweep, IViewRequest } from '../api';
import { State } from '../components';
import { stateName, stateNames, toneOf } from '../states';
import { trans } from '../translation';

const TABLE_ROWS = 50; // as the server pages it

type Page = Pick<IViewRequest, 'row' | 'sort' | 'descending'>;

/** A press sorts by its column, and the next turns the order round. */
function Header(props: {
  label: string;
  column: string | null;
  page: Page;
  onPage: (page: Page) => void;
}): JSX.Element {
  const { column, page } = props;
  const isSorted = page.sort === column;
  const order = page.descending ? 'descending' : 'ascending';
  const descending = isSorted && !page.descending;
  return (
    <th scope="col" aria-sort={isSorted ? order : undefined}>
      <button
        className="gpulab-sort"
        title={trans.__('Sort by %1', props.label)}
        onClick={() => props.onPage({ row: 0, sort: column, descending })}
      >
        {props.label}
      </button>
    </th>
  );
}

/** A search's trial that was stopped early. Only a table tells it from a completed one. */
function Pruned(): JSX.Element {
  return (
    <span className="gpulab-state" data-tone="cancelled" title={trans.__('Stopped early')}>
      {trans.__('Pruned')}
    </span>
  );
}

export function Sweep(props: {
  sweep: ISweep;
  tasks: number;
  asked: IViewRequest;
  onTask: (task: number | null) => void;
  onPage: (page: Page) => void;
}): JSX.Element {
  const { sweep, tasks, asked, onPage } = props;
  const { task, row: first, sort, descending } = asked;
  const { best } = sweep;
  const { pending = 0, running = 0, unknown = 0 } = sweep.counts;
  const ended = tasks - pending - running - unknown;
  const progress = trans.__('%1 of %2 tasks have ended', ended, tasks);
  const order = Object.keys(stateNames(trans));
  const shares = [...order.slice(2), 'running', 'pending'].filter(state => sweep.counts[state]);
  const header = (label: string, column: string | null) => (
    <Header key={column} label={label} column={column} page={asked} onPage={onPage} />
  );
  const pager = (label: string, row: number) => (
    <Button
      minimal
      className="gpulab-button"
      aria-disabled={row < 0 || row >= tasks}
      onClick={() => row >= 0 && row < tasks && onPage({ row, sort, descending })}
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
      {best && (
        <div>
          {best.text}{' '}
          <button className="gpulab-link" onClick={() => props.onTask(best.task)}>
            {trans.__('Show it')}
          </button>
        </div>
      )}
      <div className="gpulab-scroll">
        <table className="gpulab-table" aria-label={trans.__('Tasks')}>
          <thead>
            <tr>
              {header(trans.__('Task'), null)}
              {header(trans.__('State'), 'state')}
              {sweep.columns.map(name => header(name, name))}
            </tr>
          </thead>
          <tbody>
            {sweep.rows.map(row => (
              <tr key={row.task} className={row.task === task ? 'gpulab-chosen' : ''}>
                <th scope="row">
                  <button
                    className="gpulab-link"
                    aria-pressed={row.task === task}
                    aria-label={trans.__('Show task %1', row.task)}
                    title={trans.__('Show task %1', row.task)}
                    onClick={() => props.onTask(row.task === task ? null : row.task)}
                  >
                    {row.task}
                  </button>
                </th>
                <td>
                  {row.state === 'pruned' ? <Pruned /> : <State job={row} />}
                  {row.task === best?.task && <b> {trans.__('Best')}</b>}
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
