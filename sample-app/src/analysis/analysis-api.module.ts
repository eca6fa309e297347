import { Module } from '@nestjs/common';
import { AnalysisApiController } from './analysis-api.controller.js';

@Module({ controllers: [AnalysisApiController] })
export class AnalysisApiModule {}
