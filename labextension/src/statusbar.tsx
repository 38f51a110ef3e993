// The status bar's item: GPU use, jobs, allocations, and the time that this Lab has left.

import { IStatusBar, TextItem } from '@jupyterlab/statusbar';
import { ReactWidget, UseSignal } from '@jupyterlab/ui-components';
import React from 'react';

import {
  allocationsOf,
  allocationText,
  heldAllocations,
  inMinutes,
  secondsLeft
} from './allocations';
import { isActive } from './api';
import { CommandIDs } from './commands';
import { useStore } from './components';
import { gpuIcon } from './icons';
import { warningSeconds } from './notices';
import { IServices } from './services';
import { trans } from './translation';

function Item({ services }: { services: IServices }): JSX.Element | null {
  const { app, notebooks, store } = services;
  useStore(store);
  if (!store.session) {
    return null;
  }
  const rates = store.session.utilisation.filter((rate): rate is number => rate !== null);
  const use = Math.round(rates.reduce((sum, rate) => sum + rate, 0) / rates.length);
  const active = store.jobs.filter(
    job => isActive(job) && job.kind !== 'allocation' && job.kind !== 'live'
  );
  const panel = notebooks.currentWidget;
  const [own] = panel ? allocationsOf(store, panel) : [];
  const others = heldAllocations(store).length - Number(!!own);
  const count = (state: string) => active.filter(job => job.state === state).length;
  const idle = active.filter(job => job.idle).length;
  const left = store.session.seconds_left;
  const parts = [
    rates.length > 0 && trans.__('GPU %1', `${use}%`),
    (count('running') > 0 || !(active.length || own || others)) &&
      trans._n('%1 job running', '%1 jobs running', count('running')),
    idle > 0 && trans.__('%1 with idle GPUs', idle),
    count('pending') > 0 && trans.__('%1 waiting', count('pending')),
    count('unknown') > 0 && trans.__('%1 unknown', count('unknown')),
    own && allocationText(own),
    others > 0 &&
      (own
        ? trans._n('%1 other allocation', '%1 other allocations', others)
        : trans._n('%1 allocation held elsewhere', '%1 allocations held elsewhere', others)),
    left !== null &&
      (own ? trans.__('Lab: %1 left', inMinutes(left)) : trans.__('%1 left', inMinutes(left)))
  ];
  const text = store.problem ? trans.__('No news of jobs') : parts.filter(Boolean).join(' · ');
  const isEnding = [left, own ? secondsLeft(own) : null].some(
    seconds => seconds !== null && seconds <= warningSeconds(services)
  );
  return (
    <button
      className={`gpulab-status${isEnding ? ' gpulab-ending' : ''}`}
      title={store.problem || trans.__('Show Jobs and GPUs')}
      onClick={() => void app.commands.execute(CommandIDs.showJobs)}
    >
      <gpuIcon.react tag="span" aria-hidden />
      <TextItem source={text} />
    </button>
  );
}

export function addStatusItem(services: IServices, statusBar: IStatusBar): void {
  const item = ReactWidget.create(
    <UseSignal signal={services.notebooks.currentChanged}>
      {() => <Item services={services} />}
    </UseSignal>
  );
  item.addClass('jp-mod-highlighted');
  statusBar.registerStatusItem('gpulab:status', { item, align: 'left', rank: 5 });
}
