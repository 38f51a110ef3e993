// The list of kept models.

import { deleteIcon, downloadIcon } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { confirm, IAction } from '../actions';
import { request } from '../api';
import { CommandIDs } from '../commands';
import { Actions, Problem, Search, Table } from '../components';
import { IServices } from '../services';
import { useAnswer } from '../sidebar/section';
import { trans } from '../translation';
import { formatSize } from '../views';
import { dateText } from './cells';
import { ask } from './dialogs';
import { addCell, notebookField } from './notebooks';
import { fullText, shortText, Value } from './rows';

const SECONDS = 10;
const MOST_LISTED = 200;

interface IModel {
  name: string;
  version: number;
  variable: string;
  type: string;
  job: string;
  job_name: string;
  has_job: boolean;
  created: number;
  size: number;
  /** The inputs and results of its job, which may have been deleted. */
  run: Record<string, Value>;
  problem: string;
}

function labelOf(model: IModel): string {
  return `${model.name}@${model.version}`;
}

async function load(services: IServices, model: IModel): Promise<void> {
  const notebook = notebookField(services);
  const value = /^[a-z_]\w*$/i.test(model.variable) ? model.variable : 'model';
  const variable = { label: trans.__('Variable'), value };
  const form = {
    title: trans.__('Load %1', labelOf(model)),
    accept: trans.__('Load'),
    fields: [notebook, variable],
    remark: trans.__('A new cell binds the variable to the model.')
  };
  await ask(form, async () => {
    const name = variable.value.trim();
    if (!/^[\p{XID_Start}_]\p{XID_Continue}*$/u.test(name)) {
      throw new Error(trans.__('"%1" cannot name a variable. Use letters, digits and _.', name));
    }
    const code = `from jupyter_gpu_lab import load\n\n${name} = load(${JSON.stringify(labelOf(model))})`;
    await addCell(await services.actions.openNotebook(notebook.value), code);
  });
}

async function remove(model: IModel): Promise<void> {
  const body = trans.__('%1 will be removed for good.', labelOf(model));
  if (await confirm(trans.__('Remove the model?'), body, trans.__('Keep It'), trans.__('Remove'))) {
    await request(`models/${encodeURIComponent(labelOf(model))}`, 'DELETE');
  }
}

function Row(props: { services: IServices; model: IModel; onEdit: () => void }): JSX.Element {
  const { services, model } = props;
  // The summary has them in reverse, since results come after inputs and say more.
  const values = (text: typeof shortText) =>
    Object.entries(model.run).map(([name, value]) => `${name}=${text(value)}`);
  const actions: IAction[] = [
    { label: trans.__('Load…'), icon: downloadIcon, run: () => load(services, model) },
    { label: trans.__('Remove'), icon: deleteIcon, run: () => remove(model).finally(props.onEdit) }
  ];
  const open = () => void services.app.commands.execute(CommandIDs.showJobs, { job: model.job });
  return (
    <tr>
      <th scope="row">{labelOf(model)}</th>
      {model.problem ? (
        <td colSpan={5}>{model.problem}</td>
      ) : (
        <>
          <td title={model.variable}>{model.type}</td>
          <td>{dateText(model.created)}</td>
          <td>{formatSize(model.size)}</td>
          <td>
            {model.has_job ? (
              <button className="gpulab-link" title={model.job_name} onClick={open}>
                {model.job}
              </button>
            ) : (
              <span title={model.job_name}>{trans.__('%1 (deleted)', model.job)}</span>
            )}
          </td>
          <td className="gpulab-model-run">
            <details>
              <summary>{values(shortText).reverse().join(', ')}</summary>
              {values(fullText).join('\n')}
            </details>
          </td>
        </>
      )}
      <td>
        <Actions actions={actions.slice(model.problem ? 1 : 0)} />
      </td>
    </tr>
  );
}

export function ModelsTab(props: { services: IServices; visible: boolean }): JSX.Element {
  const [edits, setEdits] = useState(0);
  const [typed, setTyped] = useState('');
  const { answer, problem } = useAnswer<{ models: IModel[] }>(
    'models',
    props.visible,
    SECONDS,
    edits
  );
  const all = answer?.models ?? [];
  const text = typed.trim().toLowerCase();
  const found = all.filter(each =>
    [labelOf(each), each.type, each.job, each.job_name].join(' ').toLowerCase().includes(text)
  );
  const headers = [
    trans.__('Model'),
    trans.__('Type'),
    trans.__('Kept'),
    trans.__('Size'),
    trans.__('Run'),
    trans.__('Inputs and results')
  ];
  return (
    <>
      <div className="gpulab-runs-bar">
        <Search label={trans.__('Search models')} value={typed} onChange={setTyped} />
        <span className="gpulab-muted" role="status">
          {answer &&
            trans._n(
              '%1 version takes %2.',
              '%1 versions take %2.',
              found.length,
              formatSize(found.reduce((sum, each) => sum + each.size, 0))
            )}
        </span>
      </div>
      <Problem text={problem} />
      {answer && !all.length && (
        <p className="gpulab-muted">
          {trans.__(
            'No models yet. Select a run in the Runs tab and press "Keep as model", or call %1.',
            'job.keep("digits", "model")'
          )}
        </p>
      )}
      {found.length > 0 && (
        <Table label={trans.__('Models')} headers={headers}>
          {found.slice(0, MOST_LISTED).map(model => (
            <Row
              key={labelOf(model)}
              services={props.services}
              model={model}
              onEdit={() => setEdits(count => count + 1)}
            />
          ))}
        </Table>
      )}
      {found.length > MOST_LISTED && (
        <p className="gpulab-muted">
          {trans.__('Search to find the other %1.', found.length - MOST_LISTED)}
        </p>
      )}
    </>
  );
}
