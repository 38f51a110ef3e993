// What differs among the selected runs, with their curves overlaid.

import React from 'react';

import { Curves, ICharts } from '../card/curves';
import { trans } from '../translation';
import { fullText, IRun, shortText, Value } from './rows';

type Rows = Record<string, Value[]>;

/** Of a single run, it has only `runs` and `curves`. */
export interface IComparison {
  runs: string[];
  curves: ICharts;
  inputs?: Rows;
  results?: Rows;
  setup?: Rows;
  packages?: Rows;
  code?: { title: string; base: string; other: string; diff: string }[];
  remarks?: string[];
}

/** Short, unless that would make values that differ look alike. */
function texts(values: Value[]): string[] {
  const [short, full] = [values.map(shortText), values.map(fullText)];
  return new Set(short).size === new Set(full).size ? short : full;
}

function Group(props: { title: string; rows?: Rows; runs: number }): JSX.Element | null {
  const rows = Object.entries(props.rows ?? {});
  return rows.length ? (
    <tbody aria-label={props.title}>
      <tr>
        <th scope="rowgroup" colSpan={props.runs + 1} className="gpulab-muted">
          {props.title}
        </th>
      </tr>
      {rows.map(([name, values]) => (
        <tr key={name}>
          <th scope="row">{name}</th>
          {texts(values).map((text, n) => (
            <td key={n} title={fullText(values[n])}>
              {values[n] === null ? '–' : text}
            </td>
          ))}
        </tr>
      ))}
    </tbody>
  ) : null;
}

function Diff({ text }: { text: string }): JSX.Element {
  return (
    <pre className="gpulab-diff" tabIndex={0}>
      {text.split('\n').map((line, n) => (
        <div key={n} data-sign={line[0]}>
          {line}
        </div>
      ))}
    </pre>
  );
}

export function Comparison(props: { found: IComparison; runs: IRun[] }): JSX.Element {
  const { runs: ids, curves, code = [], remarks = [], ...found } = props.found;
  const groups: [string, Rows | undefined][] = [
    [trans.__('Inputs'), found.inputs],
    [trans.__('Results'), found.results],
    [trans.__('Set-up'), found.setup],
    [trans.__('Packages'), found.packages]
  ];
  const hasRows = groups.some(([, rows]) => Object.keys(rows ?? {}).length > 0);
  const nameOf = (id: string) => fullText(props.runs.find(run => run.id === id)?.values.name);
  return (
    <>
      {hasRows && (
        <div className="gpulab-differences" tabIndex={0}>
          <table className="gpulab-table" aria-label={trans.__('What differs')}>
            <thead>
              <tr>
                <td />
                {ids.map(id => (
                  <th key={id} scope="col" title={nameOf(id)}>
                    {id}
                  </th>
                ))}
              </tr>
            </thead>
            {groups.map(([title, rows]) => (
              <Group key={title} title={title} rows={rows} runs={ids.length} />
            ))}
          </table>
        </div>
      )}
      {curves.charts.length > 0 && <Curves data={curves} />}
      <div className="gpulab-compared-code">
        {code.map(({ title, base, other, diff }, n) => (
          <details key={n} open={n < 4}>
            <summary>{trans.__('Code of %1: from %2 to %3', title, base, other)}</summary>
            <Diff text={diff} />
          </details>
        ))}
        {ids.length > 1 && !code.length && (
          <p className="gpulab-muted">
            {hasRows
              ? trans.__('No difference in the code.')
              : trans.__('No difference is recorded.')}
          </p>
        )}
        {remarks.map(remark => (
          <p key={remark} className="gpulab-muted">
            {remark}
          </p>
        ))}
      </div>
    </>
  );
}
