// Small parts that the card, the sidebar and the dialogs share.

import { Button, HTMLSelect, InputGroup } from '@jupyterlab/ui-components';
import React, { useEffect, useReducer, useRef, useState } from 'react';

import { IAction } from './actions';
import { IHasState, stateName, toneOf } from './states';
import { JobStore } from './store';
import { trans } from './translation';
import { chart, Series } from './views';
import { reporting } from './wording';

/** Redraws the component at each answer from the server, while it is `visible`. */
export function useStore(store: JobStore, visible = true): void {
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  useEffect(() => {
    if (!visible) {
      return;
    }
    const slot = () => redraw();
    store.changed.connect(slot);
    slot(); // one may have come since it was drawn
    return () => void store.changed.disconnect(slot);
  }, [store, visible]);
}

export function State({ job }: { job: IHasState & { idle?: boolean } }): JSX.Element {
  return (
    <span className="gpulab-state" data-tone={toneOf(job)}>
      {stateName(job, trans)}
      {job.idle && <span className="gpulab-idle">{trans.__('Idle GPUs')}</span>}
    </span>
  );
}

/** Buttons, and under them what the last one had to say. `compact` ones show only icons. */
export function Actions(props: { actions: IAction[]; compact?: boolean }): JSX.Element {
  const [running, setRunning] = useState('');
  const [note, setNote] = useState('');
  const press = async (action: IAction) => {
    if (running !== action.label) {
      setRunning(action.label);
      setNote(action.waiting ?? '');
      setNote((await reporting(action.label, action.run)) || '');
      setRunning('');
    }
  };
  return (
    <>
      <div className="gpulab-actions">
        {props.actions.map(action => (
          // Not `disabled`, which would drop the keyboard's focus.
          <Button
            key={action.label}
            minimal
            className="gpulab-button"
            aria-disabled={running === action.label}
            aria-label={action.label}
            title={props.compact ? action.label : action.caption}
            onClick={() => void press(action)}
          >
            <action.icon.react tag="span" aria-hidden />
            {!props.compact && action.label}
          </Button>
        ))}
      </div>
      <div className="gpulab-note" role="status">
        {note}
      </div>
    </>
  );
}

export function Select(props: {
  label: string;
  value: string;
  options: [value: string, text: string][];
  onChange: (value: string) => void;
}): JSX.Element {
  return (
    <HTMLSelect
      className="gpulab-select"
      aria-label={props.label}
      value={props.value}
      onChange={event => props.onChange(event.target.value)}
      data-lm-suppress-shortcuts="true"
    >
      {props.options.map(([value, text]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </HTMLSelect>
  );
}

/** A box whose text filters a list. `label` is for screen readers. */
export function Search(props: {
  label: string;
  value: string;
  onChange: (value: string) => void;
  placeholder?: string;
  title?: string;
  maxLength?: number;
}): JSX.Element {
  return (
    <InputGroup
      type="search"
      rightIcon="ui-components:search"
      placeholder={props.placeholder ?? trans.__('Search')}
      title={props.title}
      aria-label={props.label}
      maxLength={props.maxLength}
      value={props.value}
      onChange={event => props.onChange(event.target.value)}
    />
  );
}

/** Its last column has no header, and is for each row's buttons. */
export function Table(props: {
  label: string;
  headers: string[];
  children: JSX.Element[];
}): JSX.Element {
  return (
    <table className="gpulab-table gpulab-models" aria-label={props.label}>
      <thead>
        <tr>
          {props.headers.map(header => (
            <th key={header} scope="col">
              {header}
            </th>
          ))}
          <td />
        </tr>
      </thead>
      <tbody>{props.children}</tbody>
    </table>
  );
}

export function Chart(props: {
  times: number[];
  series: Series;
  top: number | null;
  label: string;
}): JSX.Element {
  const host = useRef<HTMLDivElement>(null);
  const { times, series, top, label } = props;
  useEffect(
    () => host.current?.replaceChildren(chart(times, series, top, label)),
    [times, series, top, label]
  );
  return <div ref={host} />;
}

export function Problem({ text }: { text?: string }): JSX.Element | null {
  return text ? (
    <div className="gpulab-problem" role="alert">
      {text}
    </div>
  ) : null;
}
