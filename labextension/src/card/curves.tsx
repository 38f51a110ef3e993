// Charts of curves, for one run or several overlaid. The server has laid them out.

import React, { useState } from 'react';

import { trans } from '../translation';

const SIDE = 1000; // of the square in which a line's path is given
const AT_FIRST = 8; // charts, until all are asked for
// As in views/curves.py. They read on a light page and on a dark one.
export const COLOURS = ['#2f86e0', '#e8790c', '#2ea04f', '#e0474c', '#9a6fdb', '#17a5b5'];

type Point = [x: number, step: string, value: string];
type Tick = [place: number, label: string];

interface ILine {
  label: string;
  path: string;
  dots: string;
  points: Point[];
  last: string;
  summary: string;
}

interface IChart {
  name: string;
  lines: ILine[];
  x_ticks: Tick[];
  y_ticks: Tick[];
  is_log: boolean;
}

/** As `Charts` in jobs/reports/curves.py. */
export interface ICharts {
  charts: IChart[];
  labels: string[];
  note: string;
}

/** Once the colours repeat, lines are dashed. */
function pen(number: number): React.SVGProps<SVGPathElement> {
  return {
    stroke: COLOURS[number % COLOURS.length],
    strokeDasharray: number < COLOURS.length ? undefined : '5 3'
  };
}

function Key({ number }: { number: number }): JSX.Element {
  return (
    <svg className="gpulab-curve-key" aria-hidden>
      <path d="M0 4h14" {...pen(number)} />
    </svg>
  );
}

/** Of two that are as near, the later. */
function nearest(points: Point[], x: number): Point {
  return points.reduce((a, b) => (Math.abs(b[0] - x) <= Math.abs(a[0] - x) ? b : a));
}

/** Each line's value where the pointer is. A line that ended earlier says at which step. */
function Readout(props: { chart: IChart; labels: string[]; x: number }): JSX.Element {
  const { chart, labels, x } = props;
  const found = chart.lines.map(line => nearest(line.points, x));
  const [at, step] = nearest(found, x);
  const side = at > SIDE / 2 ? 'left' : 'right';
  return (
    <>
      <div className="gpulab-curve-cursor" style={{ left: `${(100 * at) / SIDE}%` }} />
      <div className="gpulab-curve-readout" style={{ [side]: 0 }}>
        <div className="gpulab-muted">{trans.__('Step %1', step)}</div>
        {chart.lines.map(({ label }, n) => (
          <div key={label}>
            <Key number={labels.indexOf(label)} />
            {found[n][2]}{' '}
            <span className="gpulab-muted">
              {found[n][1] !== step && `${trans.__('at %1', found[n][1])} `}
              {labels.length > 1 && label}
            </span>
          </div>
        ))}
      </div>
    </>
  );
}

function Chart(props: { chart: IChart; labels: string[]; chosen: string | null }): JSX.Element {
  const { chart, labels, chosen } = props;
  const [pointer, setPointer] = useState<number | null>(null);
  const { last, summary } = chart.lines[0];
  const ends = chart.lines.map(line => `${line.label}: ${line.last}`).join(', ');
  const follow = (event: React.PointerEvent) => {
    const box = event.currentTarget.getBoundingClientRect();
    setPointer((SIDE * (event.clientX - box.left)) / box.width);
  };
  return (
    <div className="gpulab-curve" data-curve={chart.name}>
      <div>
        {chart.name}{' '}
        {chart.is_log && <span className="gpulab-muted">{trans.__('(log scale)')}</span>}
      </div>
      {labels.length === 1 && (
        <div className="gpulab-muted">{trans.__('last %1 · %2', last, summary)}</div>
      )}
      <div
        className="gpulab-curve-plot"
        role="img"
        aria-label={trans.__('Chart of %1. Last values: %2', chart.name, ends)}
        onPointerMove={follow}
        onPointerLeave={() => setPointer(null)}
      >
        {chart.y_ticks.map(([place, label]) => (
          <div key={place} className="gpulab-curve-y" style={{ bottom: `${100 * place}%` }}>
            <span>{label}</span>
          </div>
        ))}
        {chart.x_ticks.map(([place, label]) => (
          <span key={place} className="gpulab-curve-x" style={{ left: `${100 * place}%` }}>
            {label}
          </span>
        ))}
        <svg viewBox={`0 0 ${SIDE} ${SIDE}`} preserveAspectRatio="none">
          {chart.lines.map(({ label, path, dots }) => {
            const { stroke, strokeDasharray } = pen(labels.indexOf(label));
            return (
              <g key={label} stroke={stroke} opacity={chosen && chosen !== label ? 0.15 : 1}>
                <path className="gpulab-curve-line" d={path} strokeDasharray={strokeDasharray} />
                <path className="gpulab-curve-dots" d={dots} />
              </g>
            );
          })}
        </svg>
        {pointer !== null && <Readout chart={chart} labels={labels} x={pointer} />}
      </div>
    </div>
  );
}

export function Curves({ data }: { data: ICharts }): JSX.Element {
  const { charts, labels, note } = data;
  const [chosen, setChosen] = useState<string | null>(null); // the run under the pointer
  const [showsAll, setShowsAll] = useState(false);
  return (
    <div className="gpulab-curves">
      {labels.length > 1 && (
        <div className="gpulab-curve-legend" onPointerLeave={() => setChosen(null)}>
          {labels.map((label, number) => (
            <span key={label} onPointerEnter={() => setChosen(label)}>
              <Key number={number} />
              {label}
            </span>
          ))}
        </div>
      )}
      <div className="gpulab-curve-tiles">
        {charts.slice(0, showsAll ? undefined : AT_FIRST).map(chart => (
          <Chart key={chart.name} chart={chart} labels={labels} chosen={chosen} />
        ))}
      </div>
      {charts.length > AT_FIRST && (
        <button className="gpulab-curve-more" onClick={() => setShowsAll(!showsAll)}>
          {showsAll ? trans.__('Show fewer') : trans.__('Show all %1 curves', charts.length)}
        </button>
      )}
      {note && <div className="gpulab-muted">{note}</div>}
    </div>
  );
}
