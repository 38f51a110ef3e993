// What the cluster has free, and the user's jobs over time.

import React, { useEffect, useMemo, useState } from 'react';

import { Chart, Problem, Select, useStore } from '../components';
import { JobStore } from '../store';
import { trans } from '../translation';
import { SharedView, useAnswer } from './section';

const SECONDS = 30; // the server keeps Slurm's answer for as long
const AGE_SECONDS = 5; // how often the figures' age is brought up to date

interface IOverview {
  age: number;
}

interface ITimeline {
  time: number[];
  running: number[];
  pending: number[];
}

function Count(props: {
  timeline: ITimeline;
  state: 'running' | 'pending';
  label: string;
}): JSX.Element {
  const counts = props.timeline[props.state];
  const series = useMemo(() => ({ max: counts, mean: counts }), [counts]);
  const peak = Math.max(...counts);
  const words = trans.__('at most %1', peak);
  return (
    <div className="gpulab-count" data-tone={props.state}>
      <div className="gpulab-head">
        <span>{props.label}</span>
        <span className="gpulab-muted">{words}</span>
      </div>
      <Chart
        times={props.timeline.time}
        series={series}
        top={peak || 1}
        label={`${props.label}: ${words}`}
      />
    </div>
  );
}

/** The overview, whose age goes on growing until the next one comes. */
function useAgeing(overview: IOverview | undefined, active: boolean): IOverview | undefined {
  const came = useMemo(() => Date.now(), [overview]);
  const [now, setNow] = useState(came);
  useEffect(() => {
    if (!active) {
      return;
    }
    setNow(Date.now());
    const timer = setInterval(() => setNow(Date.now()), AGE_SECONDS * 1000);
    return () => clearInterval(timer);
  }, [active]);
  return useMemo(
    () => overview && { ...overview, age: overview.age + Math.max(now - came, 0) / 1000 },
    [overview, came, now]
  );
}

export function Cluster({ store, visible }: { store: JobStore; visible: boolean }): JSX.Element {
  const [span, setSpan] = useState('day');
  useStore(store, visible);
  const active = visible && !store.problem;
  const overview = useAnswer<IOverview>('cluster', active, SECONDS);
  const figures = useAgeing(overview.answer, visible);
  const { answer: timeline, problem } = useAnswer<ITimeline>(
    `timeline?span=${span}`,
    active,
    SECONDS,
    store.revision
  );
  const since = timeline && new Date(timeline.time[0] * 1000);
  return (
    <>
      <Problem text={overview.problem || problem} />
      <SharedView data={figures} />
      <div className="gpulab-head">
        <b>{trans.__('Your jobs')}</b>
        <Select
          label={trans.__('Period')}
          value={span}
          options={[
            ['hour', trans.__('Last hour')],
            ['day', trans.__('Last day')],
            ['week', trans.__('Last week')],
            ['month', trans.__('Last month')]
          ]}
          onChange={setSpan}
        />
      </div>
      {timeline && (
        <div>
          <Count timeline={timeline} state="running" label={trans.__('Running')} />
          <Count timeline={timeline} state="pending" label={trans.__('Waiting')} />
          <div className="gpulab-head gpulab-muted">
            <span>
              {since?.toLocaleString(undefined, {
                month: 'short',
                day: 'numeric',
                hour: 'numeric',
                minute: 'numeric'
              })}
            </span>
            <span>{trans.__('now')}</span>
          </div>
        </div>
      )}
    </>
  );
}
