// A bar for each period, stacked by user, account or type. With no periods, one for each of those.

import React from 'react';

import { COLOURS } from '../card/curves';
import { trans } from '../translation';
import { amountText, IReport, Row, titleOf } from './report';

const OTHERS_COLOUR = 'var(--jp-layout-color3)';
const MOST_LABELS = 8;
const MOST_BARS = 400;

interface ISeries {
  name: string;
  colour: string;
  /** By period. */
  amounts: Map<string, number>;
}

const sum = (values: Iterable<number>) => [...values].reduce((a, b) => a + b, 0);

function add(amounts: Map<string, number>, key: string, amount: number): void {
  amounts.set(key, (amounts.get(key) ?? 0) + amount);
}

/** The largest first. Those for which no colour is left are joined. */
function seriesOf(report: IReport, measure: string): ISeries[] {
  const groups = report.keys.filter(key => key !== 'period');
  const nameOf = (row: Row) => groups.map(key => row[key]).join(', ') || titleOf(measure);
  const rows = report.rows.filter(row => row[measure]);
  const totals = new Map<string, number>();
  rows.forEach(row => add(totals, nameOf(row), row[measure] as number));
  const names = [...totals].sort((a, b) => b[1] - a[1]).map(([name]) => name);
  const series = COLOURS.map((colour, n) => ({ name: names[n], colour, amounts: new Map() }));
  const name = trans._n('%1 other', '%1 others', names.length - COLOURS.length);
  const others = { name, colour: OTHERS_COLOUR, amounts: new Map() };
  for (const row of rows) {
    const { amounts } = series.find(each => each.name === nameOf(row)) ?? others;
    add(amounts, String(row.period), row[measure] as number);
  }
  return [...series, others].filter(each => each.amounts.size);
}

/** Round amounts from 0, of which the last is at least `most`. */
function ticksTo(most: number): number[] {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = power * ([1, 2, 5].find(each => 4 * each * power >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, n) => n * step);
}

function Legend({ series }: { series: ISeries[] }): JSX.Element {
  return (
    <div className="gpulab-curve-legend">
      {series.map(({ name, colour }) => (
        <span key={name}>
          <i className="gpulab-usage-key" style={{ background: colour }} />
          {name}
        </span>
      ))}
    </div>
  );
}

function ByPeriod({ series, periods }: { series: ISeries[]; periods: string[] }): JSX.Element {
  const heights = periods.map(period => sum(series.map(each => each.amounts.get(period) ?? 0)));
  const ticks = ticksTo(Math.max(...heights));
  const share = (amount: number) => `${(100 * amount) / ticks[ticks.length - 1]}%`;
  const every = Math.ceil(periods.length / MOST_LABELS);
  const short = { notation: 'compact', maximumSignificantDigits: 3 } as const;
  return (
    <>
      <div className="gpulab-curve-plot gpulab-usage-plot">
        {ticks.map(tick => (
          <div key={tick} className="gpulab-curve-y" style={{ bottom: share(tick) }}>
            <span>{tick.toLocaleString(undefined, short)}</span>
          </div>
        ))}
        {periods.map((period, n) => {
          const parts = series.filter(each => each.amounts.has(period));
          const lines = parts.map(each => `${each.name}: ${amountText(each.amounts.get(period)!)}`);
          return (
            <div key={period} className="gpulab-usage-bar" title={[period, ...lines].join('\n')}>
              {parts.map(({ name, colour, amounts }) => (
                <i key={name} style={{ background: colour, height: share(amounts.get(period)!) }} />
              ))}
              {n % every === 0 && <span className="gpulab-curve-x">{period}</span>}
            </div>
          );
        })}
      </div>
      <Legend series={series} />
    </>
  );
}

function InAll({ series }: { series: ISeries[] }): JSX.Element {
  const totals = series.map(each => sum(each.amounts.values()));
  return (
    <div className="gpulab-usage-totals">
      {series.map(({ name, colour }, n) => (
        <React.Fragment key={name}>
          <span>{name}</span>
          <i style={{ background: colour, width: `${(100 * totals[n]) / Math.max(...totals)}%` }} />
          <span>{amountText(totals[n])}</span>
        </React.Fragment>
      ))}
    </div>
  );
}

export function UsageChart({ report, measure }: { report: IReport; measure: string }): JSX.Element {
  const series = seriesOf(report, measure);
  if (!series.length) {
    return <p className="gpulab-muted">{trans.__('%1: none in these days.', titleOf(measure))}</p>;
  }
  if (report.periods.length > MOST_BARS) {
    return <p className="gpulab-muted">{trans.__('Choose longer periods to see a chart.')}</p>;
  }
  const label = trans.__('Chart of %1. The table has its figures.', titleOf(measure));
  return (
    <div className="gpulab-usage-chart" role="img" aria-label={label}>
      {report.keys.includes('period') ? (
        <ByPeriod series={series} periods={report.periods} />
      ) : (
        <InAll series={series} />
      )}
    </div>
  );
}
