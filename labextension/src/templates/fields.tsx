// The control for one field of a template.

import { Button, folderIcon } from '@jupyterlab/ui-components';
import React, { useId } from 'react';

import { IJob } from '../api';
import { Select } from '../components';
import { useAnswer } from '../sidebar/section';
import { trans } from '../translation';
import { shortName } from '../wording';

export interface IField {
  name: string;
  type: string;
  help: string;
  /** Null if it is required. */
  default: string | number | boolean | string[] | null;
  choices: string[];
}

interface IProps {
  field: IField;
  value: string;
  onChange: (value: string) => void;
  /** Gives a path that the user picked, or null. */
  browse: () => Promise<string | null>;
}

/** As the user would type it. The server judges it, as it does `--set`. */
export function initialText({ default: value }: IField): string {
  const word = (text: string) =>
    /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replace(/'/g, "'\\''")}'`;
  return Array.isArray(value) ? value.map(word).join(' ') : String(value ?? '');
}

function JobChoice({ field, value, onChange }: IProps): JSX.Element {
  const { answer } = useAnswer<{ jobs: IJob[] }>('jobs?state=completed&limit=200', true, 0);
  const jobs = answer?.jobs.map((job): [string, string] => [
    job.id,
    `${shortName(job)} (${job.id})`
  ]);
  const takesModel = field.type === 'model';
  const kept = useAnswer<{ models: { name: string; version: number }[] }>('models', takesModel, 0);
  const models = (kept.answer?.models ?? []).map(({ name, version }): [string, string] => [
    `${name}@${version}`,
    trans.__('Model %1@%2', name, version)
  ]);
  const none = jobs?.length === 0 && !models.length ? trans.__('No job has completed') : '';
  return (
    <Select
      label={field.name}
      value={value}
      options={[['', none], ...models, ...(jobs ?? [])]}
      onChange={onChange}
    />
  );
}

export function FieldRow(props: IProps): JSX.Element {
  const { field, value, onChange, browse } = props;
  const id = useId();
  const choices = field.type === 'boolean' ? ['false', 'true'] : field.choices;
  let control = (
    <input
      id={id}
      className="jp-mod-styled"
      aria-describedby={`${id}-help`}
      required={field.default === null}
      spellCheck={false}
      value={value}
      onChange={event => onChange(event.target.value)}
    />
  );
  if (['job', 'model'].includes(field.type)) {
    control = <JobChoice {...props} />;
  } else if (choices.length) {
    const all = field.default === null ? ['', ...choices] : choices;
    const options = all.map((choice): [string, string] => [choice, choice]);
    control = <Select label={field.name} value={value} options={options} onChange={onChange} />;
  }
  return (
    <div className="gpulab-field">
      <label htmlFor={id}>{field.name}</label>
      <div className="gpulab-control">
        {control}
        {['path', 'code', 'python'].includes(field.type) && (
          <Button
            minimal
            type="button"
            className="gpulab-button"
            aria-label={trans.__('Browse for %1', field.name)}
            onClick={() => void browse().then(path => path && onChange(path))}
          >
            <folderIcon.react tag="span" aria-hidden />
            {trans.__('Browse…')}
          </Button>
        )}
      </div>
      <div id={`${id}-help`} className="gpulab-muted">
        {field.help}
      </div>
    </div>
  );
}
