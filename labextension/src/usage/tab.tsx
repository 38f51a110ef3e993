// The Usage tab: what `gpulab usage` reports, as a chart and a table.

import { Button, downloadIcon } from '@jupyterlab/ui-components';
import React, { useEffect, useState } from 'react';

import { request } from '../api';
import { Actions, Problem, Select } from '../components';
import { downloadCsv } from '../download';
import { trans } from '../translation';
import { messageOf } from '../wording';
import { UsageChart } from './chart';
import { amountText, IReport, Row, titleOf } from './report';

const MOST_LISTED = 500;
const AT_FIRST = {
  whose: 'own',
  names: '',
  since: '',
  until: '',
  group: 'account',
  period: 'day',
  rate: ''
};

type Choices = typeof AT_FIRST;
type Outcome = { report?: IReport; problem?: string };

const needsNames = ({ whose }: Choices) => whose === 'user' || whose === 'account';

function pathFor(choices: Choices): string {
  const { whose, names, since, until, group, period, rate } = choices;
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const given = { since, until, rate: rate.trim(), timezone, by: `${group},${period}` };
  const query = new URLSearchParams(Object.entries(given).filter(([, value]) => value));
  if (whose !== 'own') {
    query.set(whose, needsNames(choices) ? names : '1');
  }
  return `usage?${query}`;
}

/** Slurm's database is slow and shared, so it is asked once for each `asked`, and never polled. */
function useReport(asked: Choices | null): Outcome {
  const [outcome, setOutcome] = useState<Outcome>({});
  useEffect(() => {
    let isWanted = true;
    setOutcome({});
    if (asked) {
      void request<IReport>(pathFor(asked))
        .then(
          report => ({ report }),
          error => ({ problem: messageOf(error) })
        )
        .then(next => isWanted && setOutcome(next));
    }
    return () => void (isWanted = false);
  }, [asked]);
  return outcome;
}

function Form({ onAsk }: { onAsk: (choices: Choices | null) => void }): JSX.Element {
  const [choices, setChoices] = useState(AT_FIRST);
  const ask = (next: Choices) => onAsk(needsNames(next) && !next.names.trim() ? null : { ...next });
  const select = (name: keyof Choices, label: string, options: [string, string][]) => {
    const onChange = (value: string) => {
      const next = { ...choices, [name]: value };
      if (name === 'whose') {
        next.group = value === 'own' ? 'account' : 'user';
      }
      setChoices(next);
      ask(next);
    };
    return (
      <label>
        {label}
        <Select value={choices[name]} {...{ label, options, onChange }} />
      </label>
    );
  };
  const input = (name: keyof Choices, label: string, type: string, placeholder?: string) => (
    <label>
      {label}
      <input
        {...{ type, placeholder }}
        value={choices[name]}
        onChange={event => setChoices({ ...choices, [name]: event.target.value })}
      />
    </label>
  );
  const onSubmit = (event: React.FormEvent) => {
    event.preventDefault();
    ask(choices);
  };
  return (
    <form className="gpulab-usage-form" onSubmit={onSubmit}>
      {select('whose', trans.__('Jobs of'), [
        ['own', trans.__('Me')],
        ['account', trans.__('Accounts')],
        ['user', trans.__('Users')],
        ['all', trans.__('The whole site')]
      ])}
      {needsNames(choices) && input('names', trans.__('Names'), 'text')}
      {input('since', trans.__('From'), 'date')}
      {input('until', trans.__('Until'), 'date')}
      {select(
        'group',
        trans.__('Group by'),
        ['user', 'account', 'type'].map(key => [key, titleOf(key)])
      )}
      {select('period', trans.__('Period'), [
        ['day', trans.__('Day')],
        ['week', trans.__('Week')],
        ['month', trans.__('Month')],
        ['year', trans.__('Year')],
        ['total', trans.__('In all')]
      ])}
      {input('rate', trans.__('Price of a GPU-hour'), 'text', '0.80, h100=2.50')}
      <Button minimal className="gpulab-button" type="submit">
        {trans.__('Show')}
      </Button>
    </form>
  );
}

function Table({ report }: { report: IReport }): JSX.Element {
  const { keys, rows } = report;
  const numbers = ['jobs', ...report.amounts];
  const cells = (row: Row) =>
    numbers.map(name => (
      <td key={name} className="gpulab-amount">
        {amountText(row[name] as number, name === 'jobs' ? 0 : 2)}
      </td>
    ));
  return (
    <>
      <table className="gpulab-table gpulab-usage-table" aria-label={trans.__('Usage')}>
        <thead>
          <tr>
            {[...keys, ...numbers].map(name => (
              <th key={name} scope="col" className={keys.includes(name) ? '' : 'gpulab-amount'}>
                {titleOf(name)}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          <tr className="gpulab-name">
            <th scope="row" colSpan={keys.length}>
              {trans.__('Total')}
            </th>
            {cells(report.total)}
          </tr>
          {rows.slice(0, MOST_LISTED).map((row, number) => (
            <tr key={number}>
              {keys.map(name => (
                <td key={name}>{row[name]}</td>
              ))}
              {cells(row)}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > MOST_LISTED && (
        <p className="gpulab-muted">
          {trans.__('The CSV has the other %1 rows.', rows.length - MOST_LISTED)}
        </p>
      )}
    </>
  );
}

export function UsageTab(): JSX.Element {
  const [asked, setAsked] = useState<Choices | null>(AT_FIRST);
  const [chosen, setChosen] = useState('gpu_hours');
  const { report, problem } = useReport(asked);
  const measure = report?.amounts.includes(chosen) ? chosen : 'gpu_hours';
  const waiting = asked ? trans.__('Counting…') : trans.__('Type the names, and press Enter.');
  const save = async () => downloadCsv('usage.csv', report?.csv ?? '');
  return (
    <>
      <Form onAsk={setAsked} />
      <Problem text={problem} />
      <div className="gpulab-runs-bar">
        <span className={report ? 'gpulab-name' : 'gpulab-muted'} role="status">
          {!problem && (report?.title ?? waiting)}
        </span>
        {report && (
          <>
            <Select
              label={trans.__('Chart of')}
              value={measure}
              options={report.amounts.map(name => [name, titleOf(name)])}
              onChange={setChosen}
            />
            <Actions actions={[{ label: trans.__('Export CSV'), icon: downloadIcon, run: save }]} />
          </>
        )}
      </div>
      {report?.remarks.map(remark => (
        <Problem key={remark} text={remark} />
      ))}
      {report && <UsageChart report={report} measure={measure} />}
      {report && report.rows.length > 0 && <Table report={report} />}
    </>
  );
}
