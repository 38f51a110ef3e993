// The dialogs of a rerun: which code to run, and with what resources.

import { Dialog, showDialog } from '@jupyterlab/apputils';
import { ReactWidget } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { IJob } from '../api';
import { Problem } from '../components';
import { MemoryRemark } from '../submit/memory';
import { quoted } from '../submit/words';
import { trans } from '../translation';
import { shortName } from '../wording';

/** What a rerun is to do differently. */
export interface IRerun {
  /** Whether a sweep's completed tasks are kept. */
  failed: boolean;
  /** By the options' names, as typed. `more` is a line of any others. */
  values: Record<string, string>;
}

/** Null if the user backed out. */
export async function chooseCode(job: IJob): Promise<'old' | 'edited' | null> {
  const old = Dialog.createButton({ label: trans.__('Rerun Old Job'), actions: ['old'] });
  const edited = Dialog.okButton({ label: trans.__('Run Edited Cell'), actions: ['edited'] });
  const { button } = await showDialog({
    title: trans.__('The cell has changed'),
    body: trans.__(
      'A rerun of "%1" repeats the code and inputs that it was submitted with, without your edits. Running the cell takes its present text and variables.',
      shortName(job)
    ),
    buttons: [Dialog.cancelButton(), old, edited]
  });
  return button.accept ? (button.actions[0] as 'old' | 'edited') : null;
}

/** Only those that differ from the job's own, so that a change of nodes can spread its GPUs. */
export function optionsOf(job: IJob, { values: { more = '', ...values } }: IRerun): string {
  const changed = Object.entries(values)
    .map(([name, value]) => [name, value.trim()])
    .filter(([name, value]) => value && value !== job.request?.[name]);
  return [...changed.map(([name, value]) => `--${name} ${quoted(value)}`), more].join(' ').trim();
}

function Form(props: { job: IJob; rerun: IRerun; problem: string }): JSX.Element {
  const { job, rerun } = props;
  const [line, setLine] = useState(optionsOf(job, rerun));
  const field = (name: string, label: string, hint: string) => (
    <label className={name === 'more' ? 'gpulab-form-end' : undefined}>
      {label}
      <input
        className="jp-mod-styled"
        name={name}
        defaultValue={rerun.values[name] ?? job.request?.[name]}
        placeholder={job.request?.[name] ?? hint}
        onChange={event => {
          rerun.values[name] = event.target.value;
          setLine(optionsOf(job, rerun));
        }}
      />
    </label>
  );
  return (
    <div className="gpulab-form">
      {field('time', trans.__('Time limit'), trans.__('Such as 90m or 2h'))}
      {field('mem', trans.__('Memory on each node'), trans.__('Such as 16G'))}
      {field('gpus', trans.__('GPUs'), trans.__('Such as 2 or a100:2'))}
      {field('cpus-per-task', trans.__('CPUs for each rank'), trans.__('Such as 4'))}
      {field('nodes', trans.__('Nodes'), '1')}
      {field('partition', trans.__('Partition'), trans.__('Default'))}
      {field('more', trans.__('Other options'), trans.__('Such as --qos long'))}
      <div className="gpulab-form-end">
        {job.has_unfinished && (
          <label className="gpulab-rerun-failed">
            <input
              type="checkbox"
              defaultChecked={rerun.failed}
              onChange={event => (rerun.failed = event.target.checked)}
            />
            {trans.__('Keep the completed tasks')}
          </label>
        )}
        <MemoryRemark line={line} />
        <Problem text={props.problem} />
        <div className="gpulab-muted">
          {trans.__('The code and inputs are those that the job was submitted with.')}
        </div>
      </div>
    </div>
  );
}

/** Edits `rerun` in place. False if the user backed out. `problem` is why the last try failed. */
export async function chooseResources(job: IJob, rerun: IRerun, problem: string): Promise<boolean> {
  const { button } = await showDialog({
    title: trans.__('Rerun with Other Resources'),
    body: ReactWidget.create(<Form job={job} rerun={rerun} problem={problem} />),
    focusNodeSelector: `input[name=${job.state === 'out_of_memory' ? 'mem' : 'time'}]`,
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Rerun') })]
  });
  return button.accept;
}
