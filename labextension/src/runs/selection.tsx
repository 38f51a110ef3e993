// Under the table: what can be done with the selected runs, and how they differ.

import {
  closeIcon,
  downloadIcon,
  editIcon,
  launchIcon,
  spreadsheetIcon
} from '@jupyterlab/ui-components';
import React, { Fragment, useEffect, useState } from 'react';

import { IAction } from '../actions';
import { CommandIDs } from '../commands';
import { Actions, Problem } from '../components';
import { modelIcon, tagIcon } from '../icons';
import { IServices } from '../services';
import { useAnswer } from '../sidebar/section';
import { isOver } from '../states';
import { trans } from '../translation';
import { editNote, editTags, exportCsv, hasResult, keepModel, loadResult } from './actions';
import { Cell } from './cells';
import { Comparison, IComparison } from './comparison';
import { fullText, IColumn, IRun } from './rows';

const MOST_COMPARED = 50; // the server's limit
const SETTLE_MS = 200; // a held arrow key selects many runs a second
const ACTIVE_SECONDS = 10;

interface IProps {
  services: IServices;
  visible: boolean;
  /** In the order in which they were selected. */
  runs: IRun[];
  columns: IColumn[];
  shown: IColumn[];
  onEdit: () => void;
  onClear: () => void;
}

function useSettled(value: string): string {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

function actionsFor({ services, runs, shown, onEdit, onClear }: IProps): IAction[] {
  const one = runs.length === 1 ? runs[0] : undefined;
  const actions: (IAction | false | undefined)[] = [
    { label: trans.__('Tags…'), icon: tagIcon, run: () => editTags(runs).finally(onEdit) },
    { label: trans.__('Note…'), icon: editIcon, run: () => editNote(runs).finally(onEdit) },
    one &&
      hasResult(one) && {
        label: trans.__('Load…'),
        icon: downloadIcon,
        caption: trans.__('Load its result into a notebook'),
        waiting: trans.__('Waiting for the kernel…'),
        run: () => loadResult(services, one)
      },
    one &&
      hasResult(one) && {
        label: trans.__('Keep as model…'),
        icon: modelIcon,
        caption: trans.__('Keep one of its variables under a name'),
        waiting: trans.__('Waiting for the kernel…'),
        run: () => keepModel(services, one)
      },
    one && {
      label: trans.__('Open job'),
      icon: launchIcon,
      run: async () => {
        await services.app.commands.execute(CommandIDs.showJobs, { job: one.id });
      }
    },
    !one && {
      label: trans.__('Export selected'),
      icon: spreadsheetIcon,
      run: () => exportCsv(runs, shown)
    },
    { label: trans.__('Clear selection'), icon: closeIcon, run: async () => onClear() }
  ];
  return actions.filter((action): action is IAction => !!action);
}

/** All of one run's values, with those of the hidden columns. */
function Values({ run, columns }: { run: IRun; columns: IColumn[] }): JSX.Element {
  const known = columns.filter(({ name }) => name !== 'job' && fullText(run.values[name]));
  return (
    <dl className="gpulab-facts">
      {known.map(column => (
        <Fragment key={column.name}>
          <dt className="gpulab-muted">{column.name}</dt>
          <dd>
            {column.kind ? (
              <Cell column={column} value={run.values[column.name]} />
            ) : (
              fullText(run.values[column.name])
            )}
          </dd>
        </Fragment>
      ))}
    </dl>
  );
}

/** It is made anew for each selection, so it never shows another's answer. */
function Compared(props: { ids: string; runs: IRun[]; visible: boolean }): JSX.Element {
  const states = props.runs.slice(0, MOST_COMPARED).map(run => String(run.values.state));
  const { answer, problem } = useAnswer<IComparison>(
    `runs/compare?runs=${props.ids}`,
    props.visible,
    states.every(state => isOver({ state })) ? 0 : ACTIVE_SECONDS,
    states.join()
  );
  return answer ? <Comparison found={answer} runs={props.runs} /> : <Problem text={problem} />;
}

export function Selection(props: IProps): JSX.Element {
  const { runs, visible } = props;
  const ids = runs
    .slice(0, MOST_COMPARED)
    .map(run => run.id)
    .join();
  const settled = useSettled(ids);
  if (!runs.length) {
    return <p className="gpulab-muted">{trans.__('Select runs to see what differs.')}</p>;
  }
  return (
    <section className="gpulab-selection" aria-label={trans.__('Selected runs')}>
      <div className="gpulab-runs-bar">
        <b>{trans._n('%1 run selected', '%1 runs selected', runs.length)}</b>
        <Actions key={ids} actions={actionsFor(props)} />
      </div>
      <div className="gpulab-compared" tabIndex={0}>
        {runs.length > MOST_COMPARED && (
          <p className="gpulab-compared-code">
            {trans.__('The first %1 are compared.', MOST_COMPARED)}
          </p>
        )}
        {runs.length === 1 && <Values run={runs[0]} columns={props.columns} />}
        {settled === ids && <Compared key={ids} ids={ids} runs={runs} visible={visible} />}
      </div>
    </section>
  );
}
