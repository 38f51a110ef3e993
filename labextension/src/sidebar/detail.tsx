// One job in a tab of its own: its card, then its code, script, log and files.

import { MainAreaWidget } from '@jupyterlab/apputils';
import { Panel } from '@lumino/widgets';
import React from 'react';

import { IDetail } from '../api';
import { JobCard } from '../card/card';
import { Problem, useStore } from '../components';
import { gpuIcon } from '../icons';
import { IServices } from '../services';
import { JobStore } from '../store';
import { trans } from '../translation';
import { formatSize } from '../views';
import { shortName } from '../wording';
import { Section, useAnswer } from './section';

const SECONDS = 10;

function Text({ title, text }: { title: string; text?: string }): JSX.Element | null {
  return text ? (
    <details open>
      <summary>{title}</summary>
      <pre tabIndex={0}>{text}</pre>
    </details>
  ) : null;
}

function Detail({
  store,
  id,
  visible
}: {
  store: JobStore;
  id: string;
  visible: boolean;
}): JSX.Element {
  useStore(store, visible);
  const state = store.get(id)?.state;
  const { answer, problem } = useAnswer<IDetail>(
    `jobs/${id}`,
    visible,
    state === 'running' ? SECONDS : 0,
    state
  );
  return (
    <>
      <Problem text={problem} />
      <Text title={trans.__('Code')} text={answer?.source} />
      <Text title={trans.__('Command')} text={answer?.argv?.join(' ')} />
      <Text title={trans.__('Batch script')} text={answer?.script} />
      <Text title={trans.__("The scheduler's log")} text={answer?.log} />
      {answer?.files && (
        <details open>
          <summary>{trans.__('Files')}</summary>
          <pre>{answer.folder}</pre>
          <table className="gpulab-table" aria-label={trans.__('Files')}>
            <tbody>
              {Object.entries(answer.files).map(([name, size]) => (
                <tr key={name}>
                  <td>{name}</td>
                  <td className="gpulab-value">{formatSize(size)}</td>
                </tr>
              ))}
            </tbody>
          </table>
        </details>
      )}
    </>
  );
}

export function detailView(services: IServices, id: string): MainAreaWidget {
  const { store, rendermime } = services;
  const content = new Panel();
  content.addClass('gpulab-detail');
  // No notebook vouches for the output here, so its HTML is cleaned and its scripts do not run.
  content.addWidget(
    new JobCard(services, { id, rendermime, output: true, trusted: false, detached: true })
  );
  content.addWidget(new Section('', visible => <Detail store={store} id={id} visible={visible} />));
  const widget = new MainAreaWidget({ content });
  const job = store.get(id);
  widget.title.label = job ? shortName(job) : id;
  widget.title.caption = trans.__('Job %1', id);
  widget.title.icon = gpuIcon;
  return widget;
}
