/** docs/lab-settings.md lists them. Users bind keys to these names, so they do not change. */
export const CommandIDs = {
  submitCell: 'gpulab:submit-cell',
  submitNotebook: 'gpulab:submit-notebook',
  submitMenu: 'gpulab:submit-menu',
  chooseResources: 'gpulab:choose-resources',
  toggleWait: 'gpulab:toggle-wait',
  runHere: 'gpulab:run-here',
  newJob: 'gpulab:new-job',
  showJobs: 'gpulab:show-jobs',
  showRuns: 'gpulab:show-runs',
  showModels: 'gpulab:show-models',
  openDesktop: 'gpulab:open-desktop',
  showImages: 'gpulab:show-images',
  showUsage: 'gpulab:show-usage',
  openTensorBoard: 'gpulab:open-tensorboard',
  openTour: 'gpulab:open-tour'
};
