// A dialog of a few fields, which comes back with what was typed if its work is refused.

import { Dialog, showDialog } from '@jupyterlab/apputils';
import { HTMLSelect, ReactWidget } from '@jupyterlab/ui-components';
import React from 'react';

import { Problem } from '../components';
import { messageOf } from '../wording';

export interface IField {
  label: string;
  /** It is edited in place. */
  value: string;
  hint?: string;
  /** The only values that it may have, each with its text. */
  choices?: [value: string, text: string][];
  suggestions?: string[];
  lines?: number;
}

function Field({ field, id }: { field: IField; id: string }): JSX.Element {
  const shared = {
    className: 'jp-mod-styled',
    defaultValue: field.value,
    onChange: (event: { target: { value: string } }) => (field.value = event.target.value)
  };
  return (
    <div className="gpulab-form-end">
      <label htmlFor={id}>{field.label}</label>
      {field.choices ? (
        <HTMLSelect id={id} {...shared} className="gpulab-select">
          {field.choices.map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </HTMLSelect>
      ) : field.lines ? (
        <textarea id={id} rows={field.lines} {...shared} />
      ) : (
        <input id={id} list={`${id}-list`} placeholder={field.hint} {...shared} />
      )}
      <datalist id={`${id}-list`}>
        {field.suggestions?.map(each => (
          <option key={each} value={each} />
        ))}
      </datalist>
    </div>
  );
}

/** Gives what `work` does, or nothing if the user backs out. */
export async function ask<T>(
  form: { title: string; accept: string; fields: IField[]; remark?: string },
  work: () => Promise<T>
): Promise<T | undefined> {
  let problem = '';
  for (;;) {
    const body = (
      <div className="gpulab-form gpulab-ask">
        {form.fields.map((field, n) => (
          <Field key={n} field={field} id={`gpulab-field-${n}`} />
        ))}
        <div className="gpulab-form-end">
          <Problem text={problem} />
          <div className="gpulab-muted">{form.remark}</div>
        </div>
      </div>
    );
    const { button } = await showDialog({
      title: form.title,
      body: ReactWidget.create(body),
      focusNodeSelector: '#gpulab-field-0',
      buttons: [Dialog.cancelButton(), Dialog.okButton({ label: form.accept })]
    });
    if (!button.accept) {
      return undefined;
    }
    try {
      return await work();
    } catch (error) {
      problem = messageOf(error);
    }
  }
}
