// The Runs tab: filters, the table of runs, and under it what is selected.

import { Button } from '@jupyterlab/ui-components';
import React, { useDeferredValue, useMemo, useRef, useState } from 'react';

import { CommandIDs } from '../commands';
import { Problem, Search, Select, useStore } from '../components';
import { IServices } from '../services';
import { useAnswer } from '../sidebar/section';
import { isOver, stateName } from '../states';
import { useDraft } from '../templates/drafts';
import { trans } from '../translation';
import { reporting } from '../wording';
import { exportCsv } from './actions';
import { widthsOf } from './cells';
import { Choices, ColumnChooser } from './columns';
import { IFilter, parseFilter } from './filter';
import { Grid } from './grid';
import { arranged, IOrder, IRun, IRuns, sorted, usualColumns } from './rows';
import { Selection } from './selection';

const USUAL_FACTS = ['id', 'name', 'state', 'tags', 'note', 'created', 'seconds'];
const ACTIVE_SECONDS = 15; // between looks, while a run has not ended
const IDLE_SECONDS = 60; // a tag may be given in a shell

/** The facts that have a menu of their values, and the value that each must have. */
type Menus = Record<'notebook' | 'tags' | 'state', string>;

interface IView {
  typed: string;
  menus: Menus;
  order: IOrder | null;
}

const NO_FILTER = { typed: '', menus: { notebook: '', tags: '', state: '' } };

function valuesIn(run: IRun, column: string): string[] {
  return [run.values[column] ?? []].flat().map(String);
}

function faultText({ fault }: IFilter): string {
  switch (fault?.kind) {
    case 'column':
      return trans.__('No column is named "%1". To find this text, put it in quotes.', fault.text);
    case 'number':
      return trans.__('"%1" is not a number. Write one as in loss < 0.1.', fault.text);
    case 'date':
      return trans.__('"%1" is not a date. Write one as in 2025-01-31.', fault.text);
    default:
      return '';
  }
}

function Menu(props: {
  runs: IRun[];
  column: keyof Menus;
  label: string;
  any: string;
  value: string;
  onChange: (value: string) => void;
}): JSX.Element {
  const { runs, column, value } = props;
  const found = useMemo(() => new Set(runs.flatMap(run => valuesIn(run, column))), [runs, column]);
  const options = [...new Set([...found, value])]
    .filter(Boolean)
    .sort()
    .map((each): [string, string] => [
      each,
      column === 'state' ? stateName({ state: each }, trans) : each
    ]);
  return <Select {...props} options={[['', props.any], ...options]} />;
}

/** All the runs. What was last known stays in sight while the server does not answer. */
function useRuns(revision: string, visible: boolean): { known?: IRuns; problem?: string } {
  const [known, setKnown] = useState<IRuns>();
  const [asked, setAsked] = useState({ revision, before: {} });
  const isBusy = known?.runs.some(run => !isOver({ state: String(run.values.state) }));
  const seconds = isBusy ? ACTIVE_SECONDS : IDLE_SECONDS;
  const state = useAnswer<IRuns>('runs', visible, seconds, asked.revision);
  // A change waits for the answer that is under way. Reading thousands of runs may take longer
  // than the time between two changes, and then no answer would ever be shown.
  const isAnswered = state !== asked.before && !!(state.answer ?? state.problem);
  if (isAnswered && revision !== asked.revision) {
    setAsked({ revision, before: state });
  }
  if (state.answer && state.answer !== known) {
    setKnown(state.answer);
  }
  return { known, problem: state.problem };
}

export function RunsTab(props: { services: IServices; visible: boolean }): JSX.Element {
  const { services, visible } = props;
  useStore(services.store, visible);
  const [edits, setEdits] = useState(0);
  const { known, problem } = useRuns(`${services.store.revision} ${edits}`, visible);
  const [view, setView] = useDraft<IView>('runs', { ...NO_FILTER, order: null });
  const [choices, setChoices] = useDraft<Choices>('run-columns', {}, localStorage);
  const [isChoosing, setChoosing] = useState(false);
  const [selected, setSelected] = useState<string[]>([]);
  const table = useRef<HTMLDivElement>(null);
  const { menus, order } = view;
  const typed = useDeferredValue(view.typed);
  const { runs: all, columns } = useMemo(
    () => arranged(known ?? { runs: [], columns: [] }),
    [known]
  );

  const filter = useMemo(() => parseFilter(typed, columns), [typed, columns]);
  const inMenus = useMemo(() => {
    const wanted = Object.entries(menus).filter(([, value]) => value);
    return all.filter(run => wanted.every(([name, value]) => valuesIn(run, name).includes(value)));
  }, [all, menus]);
  const runs = useMemo(
    () => sorted(inMenus.filter(filter.matches), order),
    [inMenus, filter, order]
  );
  // Not by the typed filter, or columns would come and go with each key.
  const usual = useMemo(() => usualColumns(columns, inMenus, USUAL_FACTS), [columns, inMenus]);
  const shown = useMemo(
    () =>
      columns.filter(({ name }) =>
        Object.hasOwn(choices, name) ? choices[name] : usual.has(name)
      ),
    [columns, choices, usual]
  );
  const widths = useMemo(() => widthsOf(shown, all), [shown, all]);
  const chosen = useMemo(() => {
    const byId = new Map(all.map(run => [run.id, run]));
    return selected.flatMap(id => byId.get(id) ?? []);
  }, [all, selected]);

  const menu = (column: keyof Menus, label: string, any: string) => (
    <Menu
      {...{ runs: all, column, label, any, value: menus[column] }}
      onChange={value => setView({ ...view, menus: { ...menus, [column]: value } })}
    />
  );
  const button = (label: string, onClick: () => void, more = {}) => (
    <Button minimal className="gpulab-button" onClick={onClick} {...more}>
      {label}
    </Button>
  );
  const save = () => void reporting(trans.__('Cannot Export'), () => exportCsv(runs, shown));
  return (
    <>
      <div className="gpulab-runs-bar">
        <Search
          label={trans.__('Filter runs')}
          placeholder={trans.__('Filter: words, or loss < 0.1')}
          maxLength={500}
          value={view.typed}
          onChange={typed => setView({ ...view, typed })}
        />
        {menu('notebook', trans.__('Filter by notebook'), trans.__('All notebooks'))}
        {menu('tags', trans.__('Filter by tag'), trans.__('All tags'))}
        {menu('state', trans.__('Filter by state'), trans.__('All states'))}
        {button(trans.__('Columns'), () => setChoosing(!isChoosing), {
          'aria-expanded': isChoosing
        })}
        {button(trans.__('Export CSV'), save, {
          title: trans.__('Download these rows and columns')
        })}
        {button(trans.__('Refresh'), () => setEdits(edits + 1))}
        <span className="gpulab-muted" role="status">
          {known
            ? trans._n('%2 of %1 run', '%2 of %1 runs', all.length, runs.length)
            : !problem && trans.__('Reading the runs…')}
        </span>
      </div>
      <Problem text={problem || faultText(filter)} />
      {known && !all.length && (
        <p className="gpulab-muted">
          {trans.__(
            'No runs yet. Each job that you submit gets a row, with its inputs and results.'
          )}
        </p>
      )}
      {all.length > 0 && !runs.length && (
        <p>
          {trans.__('No run matches.')}{' '}
          {button(trans.__('Clear the filters'), () => setView({ ...view, ...NO_FILTER }))}
        </p>
      )}
      <div ref={table} className="gpulab-runs-table">
        <Grid
          {...{ runs, widths, order, selected, columns: shown, onSelect: setSelected }}
          onOrder={next => setView({ ...view, order: next })}
          onOpen={job => void services.app.commands.execute(CommandIDs.showJobs, { job })}
        />
        {isChoosing && (
          <ColumnChooser
            columns={columns}
            shown={shown}
            onChoose={more => setChoices(more ? { ...choices, ...more } : {})}
          />
        )}
      </div>
      <Selection
        {...{ services, visible, columns, shown, runs: chosen }}
        onEdit={() => setEdits(count => count + 1)}
        onClear={() => {
          setSelected([]);
          table.current?.querySelector<HTMLElement>('[role=grid]')?.focus(); // its button is gone
        }}
      />
    </>
  );
}
