// The list of the user's jobs.

import { Time } from '@jupyterlab/coreutils';
import { addIcon, Button } from '@jupyterlab/ui-components';
import React, { useEffect, useState } from 'react';

import { IJob, isActive } from '../api';
import { CommandIDs } from '../commands';
import { Actions, Problem, Search, Select, State, useStore } from '../components';
import { IServices } from '../services';
import { isOver, stateNames } from '../states';
import { trans } from '../translation';
import { formatDuration, formatSize } from '../views';
import { useAnswer } from './section';

const PAGE = 50;
const MOST = 500; // the server's limit
const TYPING_MS = 250;

function Row({ job, services }: { job: IJob; services: IServices }): JSX.Element {
  const { actions, app } = services;
  const when = job.created && Time.formatHuman(new Date(job.created * 1000), 'narrow');
  const facts = !isOver(job) && job.seconds !== null ? formatDuration(job.seconds) : when;
  const size = job.size ? formatSize(job.size) : '';
  return (
    <li className="gpulab-row" data-job={job.id} aria-label={job.name}>
      <button
        className="gpulab-row-title"
        title={[job.name, job.origin?.notebook, job.id, job.resources, job.message]
          .filter(Boolean)
          .join('\n')}
        onClick={() => void app.commands.execute(CommandIDs.showJobs, { job: job.id })}
      >
        <span className="gpulab-name">{job.name}</span>
        <span className="gpulab-muted">{facts}</span>
      </button>
      <span className="gpulab-row-facts">
        <State job={job} />
        <span className="gpulab-muted">{size}</span>
      </span>
      <Actions compact actions={[...actions.offered(job, () => null), ...actions.managing(job)]} />
    </li>
  );
}

/** Running jobs, then the others that have not ended, then the rest. Each part is newest first. */
function inOrder(jobs: IJob[]): IJob[] {
  const part = (job: IJob) => (job.state === 'running' ? 0 : isActive(job) ? 1 : 2);
  return [...jobs].sort((a, b) => part(a) - part(b) || (a.id < b.id ? 1 : -1));
}

export function JobList({
  services,
  visible
}: {
  services: IServices;
  visible: boolean;
}): JSX.Element {
  const { store } = services;
  const [typed, setTyped] = useState('');
  const [search, setSearch] = useState('');
  const [state, setState] = useState('');
  const [limit, setLimit] = useState(PAGE);
  useStore(store, visible);
  useEffect(() => {
    const timer = setTimeout(() => setSearch(typed.trim()), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);

  // This says which jobs to list. The store keeps each of them up to date.
  const query = new URLSearchParams({ search, state, limit: String(limit) });
  const { answer, problem } = useAnswer<{ jobs: IJob[]; next: number | null; size: number }>(
    `jobs?${query}`,
    visible,
    0,
    store.revision
  );
  useEffect(() => answer?.jobs.forEach(job => store.watch(job.id)), [answer, store]);
  const listed = new Map(answer?.jobs.map(job => [job.id, job]));
  if (answer && !search && !state) {
    // One that has not ended may be older than all on the page, and may hold a GPU.
    store.jobs.filter(isActive).forEach(job => listed.set(job.id, job));
  }
  const jobs = inOrder(
    [...listed.values()]
      .filter(job => store.get(job.id) !== null)
      .map(job => store.get(job.id) ?? job)
  );
  const hasMore = !!answer && answer.next !== null;
  return (
    <>
      <div className="gpulab-filters">
        <Search
          label={trans.__('Search jobs')}
          title={trans.__('Search by name, notebook or id')}
          maxLength={200}
          value={typed}
          onChange={setTyped}
        />
        <Select
          label={trans.__('Filter by state')}
          value={state}
          options={[
            ['', trans.__('All')],
            ['active', trans.__('Active')],
            ...Object.entries(stateNames(trans))
          ]}
          onChange={setState}
        />
        <Button
          minimal
          className="gpulab-button"
          aria-label={trans.__('New job')}
          title={trans.__('New job from a template')}
          onClick={() => void services.app.commands.execute(CommandIDs.newJob)}
        >
          <addIcon.react tag="span" aria-hidden />
        </Button>
      </div>
      <Problem text={store.problem || problem} />
      <ul className="gpulab-rows" aria-label={trans.__('Jobs')}>
        {jobs.map(job => (
          <Row key={job.id} job={job} services={services} />
        ))}
      </ul>
      {answer && !jobs.length && (
        <p className="gpulab-muted">
          {search || state
            ? trans.__('No job matches.')
            : trans.__(
                "No jobs yet. To make one, press the submit button in a code cell's toolbar."
              )}
        </p>
      )}
      {hasMore && limit < MOST && (
        <Button minimal className="gpulab-button" onClick={() => setLimit(limit + PAGE)}>
          {trans.__('Show older jobs')}
        </Button>
      )}
      {hasMore && limit >= MOST && (
        <p className="gpulab-muted">{trans.__('Search to find older jobs.')}</p>
      )}
      {answer && jobs.length > 0 && (
        <p
          className="gpulab-muted"
          title={trans.__('To make room: %1', 'gpulab rm --older-than 7d --data')}
        >
          {trans.__('Your jobs take %1.', formatSize(answer.size))}
        </p>
      )}
    </>
  );
}
