// The sidebar, and the command that shows it or one job.

import { ILayoutRestorer } from '@jupyterlab/application';
import { CommandToolbarButton, SidePanel } from '@jupyterlab/ui-components';
import { AccordionPanel } from '@lumino/widgets';
import React from 'react';

import { CommandIDs } from '../commands';
import { gpuIcon } from '../icons';
import { IServices } from '../services';
import { Tabs } from '../tabs';
import { trans } from '../translation';
import { Cluster } from './cluster';
import { detailView } from './detail';
import { Gpus } from './gpus';
import { JobList } from './jobs';
import { Section } from './section';

/** To add a section, add it here. */
function sections(services: IServices): Section[] {
  const { store } = services;
  return [
    new Section(trans.__('Jobs'), visible => <JobList services={services} visible={visible} />),
    new Section(trans.__('Cluster'), visible => <Cluster store={store} visible={visible} />),
    new Section(trans.__('GPUs'), visible => <Gpus store={store} visible={visible} />)
  ];
}

export function addSidebar(services: IServices, restorer: ILayoutRestorer | null): void {
  const { app } = services;
  const panel = new SidePanel();
  panel.id = 'gpulab-sidebar';
  panel.title.icon = gpuIcon;
  panel.title.caption = trans.__('Jobs and GPUs');
  panel.node.setAttribute('role', 'region');
  panel.node.setAttribute('aria-label', panel.title.caption);
  for (const id of [CommandIDs.showRuns, CommandIDs.showModels]) {
    panel.toolbar.addItem(id, new CommandToolbarButton({ commands: app.commands, id }));
  }
  const accordion = panel.content as AccordionPanel;
  sections(services).forEach((section, n) => {
    panel.addWidget(section);
    if (n > 0) {
      accordion.collapse(n); // while open, they cost the scheduler or the GPUs a query
    }
  });
  // A section that began closed has no size of its own to go back to.
  accordion.expansionToggled.connect(() =>
    accordion.setRelativeSizes(accordion.widgets.map(each => Number(!each.isHidden)))
  );
  app.shell.add(panel, 'left', { rank: 250 });
  restorer?.add(panel, panel.id);

  const details = new Tabs(services, restorer, 'gpulab-job', CommandIDs.showJobs);
  app.commands.addCommand(CommandIDs.showJobs, {
    label: trans.__('Show Jobs and GPUs'),
    describedBy: {
      args: {
        type: 'object',
        properties: { job: { type: 'string', description: trans.__('A job to show in a tab') } }
      }
    },
    execute: async ({ job }) => {
      if (typeof job !== 'string' || !/^\w{1,40}$/.test(job)) {
        app.shell.activateById(panel.id);
        return;
      }
      await details.show(job, { job }, () => detailView(services, job));
    }
  });
}
