// A job's live card. It is fed by the server, so it needs no kernel and changes no notebook.

import { ISessionContext } from '@jupyterlab/apputils';
import { Cell } from '@jupyterlab/cells';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { ReactWidget, UseSignal } from '@jupyterlab/ui-components';
import { Signal } from '@lumino/signaling';
import { Panel, Widget } from '@lumino/widgets';
import React from 'react';

import { jobsInside } from '../allocations';
import { IJob, IView, IViewRequest } from '../api';
import { Actions, Problem, Select, State } from '../components';
import { MIME, OUTPUT_MIME } from '../saved';
import { IServices } from '../services';
import { isOver, toneOf } from '../states';
import { IViewer } from '../store';
import { trans } from '../translation';
import { Curves } from './curves';
import { JobOutputs } from './outputs';
import { Clock, Explanation, GpuCharts, Heading, Holding, Progress } from './parts';
import { Sweep } from './sweep';

export interface ICardOptions {
  id: string;
  /** False where the cell shows the job's output itself. */
  output: boolean;
  trusted: boolean;
  rendermime: IRenderMimeRegistry;
  /** Whether it stands away from its cell. */
  detached?: boolean;
}

/**
 * A live plot in a cell that waits clears the card too, which is drawn anew each time. The new one
 * starts from the view of the last, so that it neither jumps nor asks the server at each frame.
 */
let lastWaiting: { id: string; view: IView } | null = null;

export class JobCard extends Panel implements IViewer {
  private _asked: IViewRequest;
  private _view: IView = {};
  /** Whether what `_asked` names has been shown, and whether it can still change. */
  private _progress: 'new' | 'live' | 'settled' = 'new';
  private _onScreen = false;
  private _outputs: JobOutputs;
  private _changed = new Signal<this, void>(this);
  private _observer = new IntersectionObserver(entries => this._onIntersection(entries));

  constructor(
    private _services: IServices,
    readonly options: ICardOptions
  ) {
    super();
    const { id, output } = options;
    const table = { row: 0, sort: null, descending: false };
    this._asked = { id, task: null, rank: output ? 0 : null, attempt: 0, offset: 0, ...table };
    if (!output && lastWaiting?.id === id) {
      this._view = lastWaiting.view;
      this._progress = 'live';
    }
    const rendermime = options.rendermime.clone();
    rendermime.removeMimeType(MIME); // a job may show its own card
    rendermime.removeMimeType(OUTPUT_MIME);
    this._outputs = new JobOutputs(rendermime, options.trusted);
    this.addClass('gpulab-card');
    this.node.dataset.job = id;
    this.node.setAttribute('role', 'group');
    this.node.setAttribute('aria-label', trans.__('Job %1', id));
    this.addWidget(
      ReactWidget.create(<UseSignal signal={this._changed}>{() => this._draw()}</UseSignal>)
    );
    this.addWidget(this._outputs);
    this._observer.observe(this.node);
    _services.store.viewers.add(this);
    _services.store.changed.connect(this._onStatus, this);
    _services.store.watch(id);
    this._onStatus();
  }

  dispose(): void {
    if (this._asked.rank === null && this._progress === 'live') {
      lastWaiting = { id: this.options.id, view: this._view };
    }
    this._observer.disconnect();
    this._services.store.viewers.delete(this);
    super.dispose();
  }

  viewRequest(): IViewRequest | null {
    return this._onScreen && this._progress !== 'settled' && this._job !== null
      ? this._asked
      : null;
  }

  showView(asked: IViewRequest, view: IView): void {
    if (asked !== this._asked) {
      return; // the user has chosen something else since
    }
    this._view = view.problem ? { ...this._view, problem: view.problem } : view;
    if (view.output) {
      const { outputs, attempt, offset, cut } = view.output;
      this._asked = { ...asked, attempt, offset };
      this._outputs.append(outputs);
      this._outputs.cut ||= cut;
    }
    const isWhole = this._job && isOver(this._job) && !view.output?.more;
    this._progress = isWhole ? 'settled' : 'live';
    if (view.output?.more) {
      this._services.store.refresh();
    }
    this._changed.emit();
  }

  private get _job(): IJob | null | undefined {
    return this._services.store.get(this.options.id);
  }

  private _onIntersection(entries: IntersectionObserverEntry[]): void {
    this._onScreen = entries[entries.length - 1].isIntersecting;
    if (this._onScreen && this._progress === 'new') {
      this._services.store.refresh();
    }
  }

  private _onStatus(): void {
    this.node.dataset.tone = this._job ? toneOf(this._job) : 'unknown';
    this._changed.emit();
  }

  private _choose(choice: Partial<IViewRequest>): void {
    const anew = 'row' in choice ? {} : { attempt: 0, offset: 0 };
    if (!('row' in choice)) {
      this._outputs.clear();
      this._view = { ...this._view, task: 'task' in choice ? undefined : this._view.task };
    }
    this._asked = { ...this._asked, ...choice, ...anew };
    this._progress = 'new';
    this._services.store.refresh();
    this._changed.emit();
  }

  private _ancestors(): Widget[] {
    const found = [];
    for (let at: Widget | null = this.parent; at; at = at.parent) {
      found.push(at);
    }
    return found;
  }

  private _host = (): ISessionContext | null => {
    const host = this._ancestors().find(each => 'sessionContext' in each);
    return (host?.sessionContext as ISessionContext | undefined) ?? null;
  };

  private _draw(): JSX.Element | null {
    const job = this._job;
    if (!job) {
      return null;
    }
    const { store, actions } = this._services;
    const { nodes, curves, advice, sweep, task, problem } = this._view;
    const rank = this._asked.rank;
    const shown = sweep ? task : job;
    const cell = this._ancestors().find(each => each instanceof Cell);
    const offered = [...actions.offered(job, this._host, cell), ...actions.resizing(job, cell)];
    return (
      <div className="gpulab-card-body">
        <div className="gpulab-head">
          <Heading job={job} />
          <Clock job={job} />
        </div>
        <Explanation job={job} now={store.time} />
        <Holding job={job} inside={jobsInside(store, job)} />
        <Progress job={job} />
        {actions.editedCell(job, cell) && (
          <div className="gpulab-problem">
            {trans.__(
              'The cell has changed since this job was submitted. The job has the old text.'
            )}
          </div>
        )}
        {job.kind && <Problem text={isOver(job) ? problem : store.problem || problem} />}
        {sweep && (
          <Sweep
            sweep={sweep}
            tasks={job.tasks}
            asked={this._asked}
            onTask={chosen => this._choose({ task: chosen, rank: rank ?? 0 })}
            onPage={page => this._choose(page)}
          />
        )}
        {curves && <Curves data={curves} />}
        {nodes && <GpuCharts nodes={nodes} live={(task ?? job).state === 'running'} />}
        {advice && <div className="gpulab-message">{advice}</div>}
        <Actions
          actions={this.options.detached ? [...offered, ...actions.managing(job)] : offered}
        />
        {task && (
          <>
            <div className="gpulab-heading">
              <State job={task} />
              <span className="gpulab-name">{trans.__('Task %1', this._asked.task)}</span>
              <span>{task.message}</span>
            </div>
            <Progress job={task} />
            <Actions
              key={task.id}
              actions={
                task.has_variables ? [actions.loading(task, this._host)] : actions.opening(task)
              }
            />
          </>
        )}
        {shown && job.ranks > 1 && job.kind !== 'allocation' && (
          <Select
            label={trans.__('Rank whose output is shown')}
            value={String(rank ?? '')}
            options={this._ranks(job)}
            onChange={value => this._choose({ rank: value ? Number(value) : null })}
          />
        )}
        {shown && this._outputs.cut && (
          <div className="gpulab-muted">
            {trans.__('Some output is left out here. To see all of it:')}{' '}
            <code>{`%jobs logs ${shown.id}${rank ? ` --rank ${rank}` : ''}`}</code>
          </div>
        )}
      </div>
    );
  }

  private _ranks(job: IJob): [string, string][] {
    return Array.from({ length: job.ranks }, (_, rank) => [
      // The cell itself shows the first rank of a job that it waits for.
      rank || this.options.output || job.tasks > 1 ? String(rank) : '',
      trans.__('Rank %1', rank)
    ]);
  }
}
